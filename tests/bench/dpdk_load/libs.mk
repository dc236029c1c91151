SOURCES += core/base core/settings/setting.c core/stats/metric.c core/stats/histogram.c \
	dataplane/net dataplane/tcp dataplane/stream dataplane/port dataplane/loop/loop_settings.c dataplane/socket/bind.c \
	dataplane/loop/cpus.c dataplane/socket/descriptors.c dataplane/socket/unix_path.c core/worker/node.c
