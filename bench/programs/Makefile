# Builds the programs that the rig runs. They are linked with the stock libraries, as a user's are.
OUT ?= ../../build/bench
flags = -std=gnu11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Werror

.DELETE_ON_ERROR:
.PHONY: all pause pingpong register streams sweep
all: pause pingpong register streams sweep
pause pingpong register streams sweep: %: $(OUT)/%

$(OUT)/pingpong: pingpong.c common.h | $(OUT)
	mpicc $(flags) -o $@ $<

$(OUT)/%: %.c common.h connection.h | $(OUT)
	$(CC) $(flags) -o $@ $< -libverbs

$(OUT):
	mkdir -p $@
