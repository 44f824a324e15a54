/* The head of an HTTP answer. This is the only code that looks at a server's bytes, and it allocates nothing. */
#include <stdbool.h>
#include <stddef.h>

typedef struct {
    /* It is 0 if the first line is not HTTP/1.0's or HTTP/1.1's. */
    int status;
    /* The bytes from `first` to `last` of an object of this size follow, as they are, and nothing else does. */
    bool is_plain;
    long long first, last, size;
    /* The server will take no further request on this connection. */
    bool closes;
} Answer;

/* Return the length of the head that these bytes begin with, or 0 if it is not whole yet. */
size_t read_head(const char *text, size_t count, Answer *answer);
