/* Feed `read_head` damaged heads, each in memory of just its size, so that a sanitizer sees any read past it. */
#include "answer.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char GOOD[] = "HTTP/1.1 206 Partial Content\r\nConnection: keep-alive, close\r\nContent-Length: 10\r\n"
                           "Content-Range: bytes 5-14/100\r\nETag: \"x\"\r\n\r\nbody";
static const char *const WORDS[] = {
    "\r", "\n", "\r\n", "\r\n\r\n", " ", "\t", ":", "-", "/", "*", "9999999999999999999", "0", "\xff", "close",
    "\r\nContent-Length:", "\r\nContent-Range: bytes ", "\r\nTransfer-Encoding: chunked", "\r\nConnection:",
};

int main(void) {
    long plain = 0, rounds = 300000;
    srand(1);
    for (long round = 0; round < rounds; round++) {
        char text[1024];
        size_t count = sizeof GOOD - 1;
        memcpy(text, GOOD, count);
        for (int changes = rand() % 5; changes-- && count;) {
            size_t at = rand() % count, cut = rand() % (count - at);
            const char *word = WORDS[rand() % (sizeof WORDS / sizeof *WORDS)];
            int kind = rand() % 4;
            if (kind == 0) {
                text[at] = rand();
            } else if (kind == 1) {
                memmove(text + at, text + at + cut, count - at - cut);
                count -= cut;
            } else if (kind == 2) {
                memmove(text + at + strlen(word), text + at, count - at);
                memcpy(text + at, word, strlen(word));
                count += strlen(word);
            } else {
                count = at + cut + 1;
            }
        }
        char *exact = memcpy(malloc(count), text, count);
        Answer answer;
        size_t head = read_head(exact, count, &answer);
        assert(head <= count && (!head || !memcmp(exact + head - 4, "\r\n\r\n", 4)));
        assert(!answer.is_plain || (head && answer.status == 206 && answer.first >= 0 && answer.first <= answer.last &&
                                    answer.last < answer.size));
        plain += answer.is_plain;
        free(exact);
    }
    printf("%ld %ld\n", plain, rounds);
}
