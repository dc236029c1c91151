LIBS += -Xlinker --wrap=wakeup_issue
