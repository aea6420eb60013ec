/* What libibverbs.so.1 offers roced's other libraries. */
#pragma once

#include <infiniband/verbs.h>

#include "protocol.h"

/*
 * Makes one call in a context's session, from any thread. The reply must be exactly reply_size bytes. If
 * fd is not NULL the reply brings a descriptor, which is closed on exec.
 *
 * Returns 0, or an errno that it also stores: the daemon's refusal, or EIO once the daemon has gone and in
 * a child that has inherited the context.
 */
int roced_call(struct ibv_context *context, uint16_t call, const void *request, size_t request_size,
	       void *reply, size_t reply_size, int *fd);
