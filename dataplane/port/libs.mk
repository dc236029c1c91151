PACKAGES += libdpdk libxdp libbpf
# Registering a thread and reading a failure's cause are among DPDK's "experimental" calls.
FLAGS += -DALLOW_EXPERIMENTAL_API
