/* The port's files whose values change. */
#pragma once

#include <stdio.h>

#pragma GCC visibility push(hidden)

/* Both take what an open has returned, and return it, or close it and fail if the daemon has gone. */
int enliven(const char *path, int fd);
FILE *enliven_stream(const char *path, FILE *stream);

#pragma GCC visibility pop
