/* What every measuring program needs: failing loudly, a clock, and data that can be checked. */
#pragma once

#include <err.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define REQUIRE(condition) ((condition) ? (void)0 : err(1, "%s:%d: %s", __FILE__, __LINE__, #condition))

static inline double seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static inline double positive(const char *argument)
{
	char *end;
	double value = strtod(argument, &end);

	if (*end || !(value > 0))
		errx(2, "\"%s\" is not a positive number", argument);
	return value;
}

static inline size_t words_in(const char *bytes)
{
	size_t size = positive(bytes);

	if (!size || size % sizeof(uint64_t))
		errx(2, "%s bytes are not a multiple of 8", bytes);
	return size / sizeof(uint64_t);
}

static inline uint64_t pattern_word(uint64_t seed, size_t index)
{
	return seed * UINT64_C(0x9e3779b97f4a7c15) + index;
}

static inline void fill(uint64_t *words, size_t count, uint64_t seed)
{
	for (size_t i = 0; i < count; i++)
		words[i] = pattern_word(seed, i);
}

static inline void check(const uint64_t *words, size_t count, uint64_t seed)
{
	for (size_t i = 0; i < count; i++)
		if (words[i] != pattern_word(seed, i))
			errx(1, "word %zu of %zu is wrong", i, count);
}

/* The buffer comes from malloc, and its pages are resident. */
static inline uint64_t *new_buffer(size_t count, uint64_t seed)
{
	uint64_t *words = malloc(count * sizeof(*words));

	REQUIRE(words);
	fill(words, count, seed);
	return words;
}
