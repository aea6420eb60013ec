# Builds the drop-in libraries into OUT. Needs a C compiler and Debian's libibverbs-dev.
OUT ?= ../lib/roced
WORK ?= ../build/libverbs
CFLAGS ?= -O2 -g
# Such as -fsanitize=address,undefined.
SANITIZE ?=

compile = $(CC) -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror -fPIC -fstack-protector-strong -pthread -I. \
	$(CPPFLAGS) $(CFLAGS) $(SANITIZE) -shared -Wl,-soname,$(@F),-z,defs,-z,relro,-z,now,-z,nodelete $(LDFLAGS) -o $@
stock = $(shell $(CC) -print-file-name=$(1).so)

libraries = libibverbs.so.1 libroced-paths.so
-include rdmacm/rules.mk

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.PHONY: all
all: $(addprefix $(OUT)/,$(libraries))

$(OUT) $(WORK):
	mkdir -p $@

# The symbol versions are read from the stock libraries, so another release of rdma-core needs only a rebuild.
$(WORK)/%.map: symbols | $(WORK)
	./symbols versions $(call stock,$*) >$@

$(WORK)/%-private.c: symbols | $(WORK)
	./symbols private $(call stock,$*) >$@

$(OUT)/libibverbs.so.1: $(wildcard ibverbs/* *.h) $(WORK)/libibverbs.map $(WORK)/libibverbs-private.c | $(OUT)
	$(compile) $(filter %.c,$^) -fno-semantic-interposition \
		-Wl,--version-script=$(WORK)/libibverbs.map,--version-script=ibverbs/private.map

$(OUT)/libroced-paths.so: paths/paths.c | $(OUT)
	$(compile) -U_FORTIFY_SOURCE $<
