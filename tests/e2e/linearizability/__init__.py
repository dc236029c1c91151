"""Histories of concurrent clients must be explicable as if one command had run at a time.

    model.py     what each command does to a keyspace with one clock
    checker.py   searches for an order of a history's operations that the model agrees with
    recorder.py  draws operations, races them on a server and notes when each began and ended
    jostle.c     makes mayflyd-jostled: the server with pauses inside its commands, and on request
                 with its locking broken
"""
