"""The soak test: workers.py has its kinds of load, and test_soak.py runs and judges them."""
