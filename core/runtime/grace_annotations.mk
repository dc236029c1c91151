ifeq ($(SANITIZE),thread)
LIBS += $(foreach name,quiescent_state thread_offline unregister_thread synchronize_rcu call_rcu barrier, \
	-Xlinker --wrap=urcu_qsbr_$(name))
endif
