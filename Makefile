# Sources are found by folder, so a new file needs no line here.
BUILD ?= build
CORE_PACKAGES := liburcu-qsbr libxxhash
CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes \
	-Wformat=2 -Wvla -Wundef -Wno-missing-field-initializers
ALL_CFLAGS = -std=gnu11 -D_GNU_SOURCE -I. -march=x86-64-v2 -pthread $(WARNINGS) $(CFLAGS)

objects = $(patsubst %.c,$(BUILD)/%.o,$(shell find $(1) -name '*.c' | sort))

core: $(call objects,core)

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

.PHONY: core
-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
