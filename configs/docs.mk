# `make docs` writes the reference pages. Their generator holds every module that mayflyd does.

REFERENCE_PAGES := docs/commands.md docs/settings.md docs/metrics.md

$(BUILD)/reference: $(call objects,$(filter-out control/daemon/main.c,$(DAEMON_SOURCES)) tests/reference) \
		$(BUILD)/link-flags
	$(call link)

$(REFERENCE_PAGES): docs/%.md: $(BUILD)/reference FORCE
	$(call say,WRITE) $< $* > $@

docs: $(REFERENCE_PAGES)
.PHONY: docs
