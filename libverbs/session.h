/* What libibverbs.so.1 offers roced's other libraries, and what they have in common. */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <string.h>

#include "protocol.h"

#define UNUSED __attribute__((unused))
#define PORT 1

/*
 * Makes one call in a context's session, from any thread. The reply must be exactly reply_size bytes. If
 * fd is not NULL the reply brings a descriptor, which is closed on exec.
 *
 * Returns 0, or an errno that it also stores: the daemon's refusal, or EIO once the daemon has gone and in
 * a child that has inherited the context.
 */
int roced_call(struct ibv_context *context, uint16_t call, const void *request, size_t request_size,
	       void *reply, size_t reply_size, int *fd);

static inline int query_port_state(struct ibv_context *context, struct roced_port *port)
{
	return roced_call(context, ROCED_CALL_PORT, NULL, 0, port, sizeof(*port), NULL);
}

/* A program that is out of descriptors must not leave the daemon with the other end. */
static inline int open_channel(struct ibv_context *context, struct roced_object *name, int *fd)
{
	*name = (struct roced_object){ 0 };
	int error = roced_call(context, ROCED_CALL_OPEN_CHANNEL, NULL, 0, name, sizeof(*name), fd);

	if (error && name->number) {
		roced_call(context, ROCED_CALL_CLOSE, name, sizeof(*name), NULL, 0, NULL);
		errno = error;
	}
	return error;
}

/* Turns an errno, or zero, into a result of -1 or zero. */
static inline int result(int error)
{
	if (!error)
		return 0;
	errno = error;
	return -1;
}

static inline enum ibv_mtu mtu_code(uint32_t bytes)
{
	return bytes < 256 ? 0 : __builtin_ctz(bytes) - 7;
}

static const uint8_t ipv4_prefix[12] = { [10] = 0xff, [11] = 0xff };

static inline bool is_ipv4(const uint8_t *gid)
{
	return !memcmp(gid, ipv4_prefix, sizeof(ipv4_prefix));
}

static inline uint8_t transport_of(enum ibv_qp_type type)
{
	return type == IBV_QPT_UD ? ROCED_TRANSPORT_UD : type == IBV_QPT_UC ? ROCED_TRANSPORT_UC : ROCED_TRANSPORT_RC;
}
