/* For the calls that roced lacks, and for those that the build's headers may be too old to declare. */
#pragma once

#include <stdatomic.h>
#include <stdio.h>

/* Begins the definition of an exported call under a name that cannot clash with a newer header's declaration. */
#define NEWER(type, name, parameters)                \
	type newer_##name parameters __asm__(#name); \
	type newer_##name parameters

/* Programs often report only an errno, or fall back in silence. */
#define SAY_ONCE(text)                                       \
	do {                                                 \
		static atomic_flag said = ATOMIC_FLAG_INIT;  \
		if (!atomic_flag_test_and_set(&said))        \
			fputs("roced: " text "\n", stderr);  \
	} while (0)

#define NO_XRC "XRC is not supported: use RC queue pairs, with a shared receive queue if need be"
