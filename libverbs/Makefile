# Builds the drop-in libraries into OUT. Needs a C compiler and Debian's libibverbs-dev.
OUT ?= ../lib/roced
CFLAGS ?= -O2 -g
# Such as -fsanitize=address,undefined.
SANITIZE ?=

compile = $(CC) -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror -fPIC -fstack-protector-strong -pthread -I. \
	$(CPPFLAGS) $(CFLAGS) $(SANITIZE) -shared -Wl,-soname,$(@F),-z,defs,-z,relro,-z,now,-z,nodelete $(LDFLAGS) -o $@

libraries = libibverbs.so.1 libibverbs.so libroced-paths.so
-include rdmacm/rules.mk

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.PHONY: all
all: $(addprefix $(OUT)/,$(libraries))

$(OUT):
	mkdir -p $@

$(OUT)/libibverbs.so.1: $(wildcard ibverbs/* *.h) | $(OUT)
	$(compile) $(filter %.c,$^) -fno-semantic-interposition -Wl,--version-script=ibverbs/exports.map

# For dlopen("libibverbs.so"): an empty library of that soname, which needs the real one. Unlike a link, once
# preloaded it answers to the name before the program's DT_RPATH is searched.
$(OUT)/%.so: $(OUT)/%.so.1
	$(compile) -Wl,--no-as-needed,-rpath,'$$ORIGIN' $<

$(OUT)/libroced-paths.so: $(wildcard paths/* *.h) | $(OUT)
	$(compile) -U_FORTIFY_SOURCE $(filter %.c,$^)
