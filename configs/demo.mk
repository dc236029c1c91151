# `make demo` shows the defences against stampedes; see docs/stampedes.md.

demo: all | test-packages
	$(RIG) $(PYTHON) tests/bench/demo.py $(or $(PLOT),$(BUILD)/stampede.svg)
.PHONY: demo
