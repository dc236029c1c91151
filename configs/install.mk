# `make install`, `make uninstall` and `make deb`; see docs/deployment.md.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX:%/=%)),/etc,$(PREFIX)/etc)
UNITDIR ?= $(PREFIX)/lib/systemd/system
VERSION := $(shell sed -n 's/^\#define MAYFLY_VERSION "\(.*\)"/\1/p' core/base/version.h)

INSTALLER = BUILD='$(BUILD)' VERSION='$(VERSION)' DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' \
	BINDIR='$(BINDIR)' SYSCONFDIR='$(SYSCONFDIR)' UNITDIR='$(UNITDIR)' configs/system/installer

install: all
	@$(INSTALLER) install

uninstall:
	@$(INSTALLER) uninstall

DEB ?= $(BUILD)/mayfly_$(VERSION)_amd64.deb
deb: all
	@configs/install-packages configs/packages/deb-*.txt
	@BUILD='$(BUILD)' VERSION='$(VERSION)' configs/debian/build '$(DEB)'

test-package:
	tests/package/run $(ARGS)

.PHONY: install uninstall deb test-package
