/* Tell a plain, successful answer to a ranged GET from every other. Whatever is in doubt is not plain. */
#define _GNU_SOURCE 1
#include "answer.h"

#include <string.h>

/* No number of this many digits overflows. */
enum { MOST_DIGITS = 18, PARTIAL_CONTENT = 206 };

/* What is left of a line. Each `take` moves past what it has found. */
typedef struct {
    const char *at, *end;
} Text;

/* `word` is in lower case, and matches either. */
static bool take(Text *text, const char *word) {
    const char *at = text->at;
    for (; *word; word++, at++)
        if (at == text->end || (*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at) != *word)
            return false;
    text->at = at;
    return true;
}

/* Return whether that leaves nothing. */
static bool take_spaces(Text *text) {
    while (take(text, " ") || take(text, "\t"))
        continue;
    return text->at == text->end;
}

static bool take_number(Text *text, long long *number) {
    int digits = 0;
    for (*number = 0; text->at < text->end && *text->at >= '0' && *text->at <= '9'; text->at++) {
        if (++digits > MOST_DIGITS)
            return false;
        *number = 10 * *number + (*text->at - '0');
    }
    return digits;
}

static void read_status(Text line, Answer *answer) {
    long long status;
    answer->closes = take(&line, "http/1.0 ");
    if ((answer->closes || take(&line, "http/1.1 ")) && take_number(&line, &status) && status >= 100 && status < 600 &&
        (line.at == line.end || take(&line, " ")))
        answer->status = status;
}

/* Return false if the field rules a plain answer out. `length` and the answer's size are -1 until they are given. */
static bool read_field(Text line, Answer *answer, long long *length) {
    const char *colon = memchr(line.at, ':', line.end - line.at);
    if (!colon || memchr(line.at, ' ', colon - line.at) || memchr(line.at, '\t', colon - line.at))
        return false;
    if (take(&line, "content-length:"))
        return *length < 0 && !take_spaces(&line) && take_number(&line, length) && take_spaces(&line);
    if (take(&line, "content-range:"))
        return answer->size < 0 && !take_spaces(&line) && take(&line, "bytes ") && take_number(&line, &answer->first) &&
               take(&line, "-") && take_number(&line, &answer->last) && take(&line, "/") &&
               take_number(&line, &answer->size) && take_spaces(&line);
    if (take(&line, "connection:")) {
        for (; line.at < line.end && !answer->closes; line.at += !answer->closes)
            answer->closes = take(&line, "close");
        return true;
    }
    return !take(&line, "transfer-encoding:");
}

size_t read_head(const char *text, size_t count, Answer *answer) {
    const char *blank = memmem(text, count, "\r\n\r\n", 4);
    *answer = (Answer){.size = -1};
    if (!blank)
        return 0;
    long long length = -1;
    bool is_clear = true;
    for (const char *at = text, *end; is_clear && at <= blank; at = end + 2) {
        end = memchr(at, '\r', blank + 1 - at);
        is_clear = end[1] == '\n' && !memchr(at, '\n', end - at);
        if (at == text)
            read_status((Text){at, end}, answer);
        else
            is_clear = is_clear && read_field((Text){at, end}, answer, &length);
    }
    answer->is_plain = is_clear && answer->status == PARTIAL_CONTENT && answer->first <= answer->last &&
                       answer->last < answer->size && length == answer->last - answer->first + 1;
    return blank + 4 - text;
}
