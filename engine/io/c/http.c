/* A lane's GET of a signed URL, on a connection of its own. Unless the answer is plain, obstore makes the request. */
#include "engine.h"

#include "answer.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

/* For a request, and then for its answer's head. A small object arrives with its head, in one call. */
enum { HEAD_BYTES = 16384, SERVED = -1 };
/* Servers close connections that are idle for longer than this, and sending on such a one would count as a retry. */
#define FRESH_NS 50000000

void http_close(Lane *lane) {
    if (lane->connection >= 0)
        close(lane->connection);
    lane->connection = -1;
}

static int connect_to(const struct addrinfo *address) {
    struct timeval sending = {.tv_sec = shared.CONNECT_S}, silence = {.tv_sec = shared.SILENCE_S};
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), yes = 1;
    if (fd < 0)
        return -1;
    if (!setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &sending, sizeof sending) &&
        !setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &silence, sizeof silence) &&
        !setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes) &&
        !connect(fd, address->ai_addr, address->ai_addrlen))
        return fd;
    close(fd);
    return -1;
}

/* The name is looked up for each connection, because many stores spread their clients by DNS. */
static bool get_connected(const Server *server, Lane *lane) {
    char unasked;
    if (lane->connection >= 0 && lane->slot[shared.LAP] - lane->answered_ns > FRESH_NS &&
        (recv(lane->connection, &unasked, 1, MSG_DONTWAIT) >= 0 || errno != EAGAIN))
        http_close(lane);
    struct addrinfo wanted = {.ai_socktype = SOCK_STREAM}, *found;
    if (lane->connection < 0 && !getaddrinfo(server->host, server->port, &wanted, &found)) {
        for (struct addrinfo *each = found; each && lane->connection < 0; each = each->ai_next)
            lane->connection = connect_to(each);
        freeaddrinfo(found);
    }
    return lane->connection >= 0;
}

static bool send_all(int fd, const char *text, size_t count) {
    while (count) {
        ssize_t sent = send(fd, text, count, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return false;
        text += MAX(sent, 0), count -= MAX(sent, 0);
    }
    return true;
}

/* Return 0 if the server has hung up, has fallen silent, or takes too long over the whole answer. */
static size_t receive(const Lane *lane, char *place, size_t most, int flags) {
    ssize_t count = 0;
    while (now_ns() - lane->slot[shared.LAP] < shared.LONGEST_REQUEST_S * INT64_C(1000000000) &&
           (count = recv(lane->connection, place, most, flags)) < 0 && errno == EINTR)
        continue;
    return MAX(count, 0);
}

static void note(int64_t *word, int64_t bit) {
    if (!(__atomic_load_n(word, __ATOMIC_RELAXED) & bit))
        __atomic_fetch_or(word, bit, __ATOMIC_RELAXED);
}

static bool receive_body(const Server *server, const Lane *lane, size_t held, size_t length) {
    if (server->discards && held < length)
        note(server->header + shared.SCATTERS, 1);
    for (size_t count; held < length; held += count)
        if (!(count = receive(lane, lane->buffer + held, length - held, MSG_WAITALL | server->discards * MSG_TRUNC)))
            return false;
    return true;
}

/* Return SERVED, or else the HTTP status or a reason from gets.py. */
static int try_get(const Server *server, Lane *lane, long long stop, Answer *answer) {
    const Read *read = lane->read;
    char text[HEAD_BYTES];
    size_t held = 0, head = 0;
    size_t length = snprintf(text, sizeof text,
                             "GET %s HTTP/1.1\r\nhost: %s\r\nrange: bytes=%lld-%lld\r\naccept: */*\r\n"
                             "user-agent: feedbench\r\n\r\n",
                             read->url, server->authority, read->start, stop - 1);
    if (length >= sizeof text)
        return shared.NOT_SENT;
    if (!get_connected(server, lane) || !send_all(lane->connection, text, length))
        return shared.UNANSWERED;
    for (size_t count; !head && held < sizeof text; head = read_head(text, held += count, answer))
        if (!(count = receive(lane, text + held, sizeof text - held, 0)))
            return shared.UNANSWERED;
    if (!answer->is_plain || answer->first != read->start || answer->last + 1 != MIN(stop, answer->size))
        return answer->status ? answer->status : shared.NOT_HTTP;
    length = answer->last + 1 - answer->first;
    if (held - head > length)
        return answer->status;
    return receive_body(server, lane, held - head, length) ? SERVED : shared.UNANSWERED;
}

long http_get(const Server *server, Lane *lane) {
    Read *read = lane->read;
    Answer answer = {0};
    long long stop = read->start + lane->pieces->iov_len;
    /* A lane may spend hours on one task, and a stall may keep a task waiting. */
    if (read->url && lane->slot[shared.LAP] - read->signed_ns > server->fresh_ns && !sign_again(server, read))
        return -EIO;
    int outcome = read->url ? try_get(server, lane, stop, &answer) : shared.NOT_SENT;
    if (outcome != SERVED || answer.closes)
        http_close(lane);
    long count = answer.last + 1 - answer.first;
    if (outcome == SERVED) {
        lane->answered_ns = now_ns();
        note(server->header + shared.ENGINE_BITS, shared.HTTP_BIT);
    } else {
        count = hand_over(server, read, stop, outcome, &answer.size);
    }
    if (count >= 0 && !read->stop)
        read->stop = answer.size;
    return count;
}
