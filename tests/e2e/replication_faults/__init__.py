"""The seeded fault test of replication. test_faults.py runs and judges its rounds."""
