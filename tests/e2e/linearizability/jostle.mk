LIBS += -Wl,--wrap=call_dispatch,--wrap=call_find,--wrap=call_find_typed,--wrap=call_run_nested
LIBS += -Wl,--wrap=call_changed,--wrap=call_saw_no_change,--wrap=lockset_gather,--wrap=shard_begin_read
