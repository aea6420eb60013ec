/* The RDMA core's declarations, for our stand-ins and for the excerpts of its files. */
#pragma once

#include <rdma/ib.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_pack.h>
#include <rdma/ib_sa.h>
#include <rdma/lag.h>

#include "core_priv.h"

/* The excerpts call these only off RoCE, and for address handles that come through uverbs. */
#define get_src_path_mask(device, port) 0
#define ib_resolve_eth_dmac(device, attr) (-EOPNOTSUPP)
