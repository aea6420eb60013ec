/* What the scenarios about shared pages have in common. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

#define PAGE ((size_t)getpagesize())
#define SHARED NULL

char *new_pages(size_t size);
/* Returns how many bytes of the pages are shared with the daemon. */
size_t bytes_shared(const void *start, size_t size);
size_t bytes_in_pool(void);
/* Registers memory, which must be SHARED or else take the slower way for the given reason. */
struct ibv_mr *register_as(const char *reason, struct ibv_pd *pd, void *start, size_t size, int access);
/* Between these two, the library must say nothing, or else give the reason. */
void listen_to_library(void);
void expect_reason(const char *reason);
/* These go through the daemon, and move up to 128 bytes. */
void write_remotely(struct rig *rig, const void *at, uint32_t rkey, char value, size_t size);
char read_remotely(struct rig *rig, const void *at, uint32_t rkey);
bool all_are(const char *bytes, size_t size, char value);
void forbid_call(int number, int error);
pthread_t start_thread(void *(*run)(void *), void *argument);
void await_child(pid_t child);
