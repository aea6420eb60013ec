/* A libibverbs that is loaded by its path, or under another name, escapes the preloading and finds no device. */
#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "other_library.h"

/* Stops at a libibverbs in another directory than that of ours, whose path is given. */
static int report(struct dl_phdr_info *object, __attribute__((unused)) size_t size, void *ours)
{
	static atomic_flag said = ATOMIC_FLAG_INIT;
	const char *path = object->dlpi_name, *name = basename(path);
	size_t directory = name - path;

	if (strncmp(name, "libibverbs", strlen("libibverbs")) || (!strncmp(path, ours, directory) && (char *)ours + directory == basename(ours)))
		return 0;
	if (!atomic_flag_test_and_set(&said))
		fprintf(stderr, "roced: this program loaded %s, which cannot see roced0: have it load libibverbs.so.1 by that name alone\n", path);
	return 1;
}

/* Null if roced's libibverbs is not loaded. */
extern char roced_call __attribute__((weak));

__attribute__((destructor)) void report_other_library(void)
{
	Dl_info ours;

	dl_iterate_phdr(report, &roced_call && dladdr(&roced_call, &ours) ? (char *)ours.dli_fname : "");
}
