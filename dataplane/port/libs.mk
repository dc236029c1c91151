PACKAGES += libdpdk libxdp libbpf
# Registering a thread and reading a failure's cause are among DPDK's "experimental" calls.
FLAGS += -DALLOW_EXPERIMENTAL_API
ifeq ($(SANITIZE),thread)
# The rings then use atomics, which ThreadSanitizer understands, instead of x86's own ordering.
FLAGS += -DRTE_USE_C11_MEM_MODEL
endif
