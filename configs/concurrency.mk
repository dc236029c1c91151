# The tests of concurrency; see docs/testing.md.

# ld can wrap only calls between objects, so this is linked without LTO.
$(BUILD)/mayflyd-jostled: $(call objects,$(DAEMON_SOURCES) tests/e2e/linearizability) $(BUILD)/link-flags
	$(call link)
test-e2e: $(BUILD)/mayflyd-jostled
