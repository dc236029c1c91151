# Every layer's tests share the helpers in this folder.
SOURCES += $(wildcard tests/unit/core/*.c)
