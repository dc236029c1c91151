/* The crash report. A fatal signal logs its name, the thread, the running command's name and the
 * stack, and then ends the process as it would have without a handler. The report holds no
 * arguments, registers or memory, because those may contain users' data. */
#pragma once

/* Installs the handlers. Call it on the main thread, after log_file_start. It does nothing in
 * sanitizer builds, which print their own reports. */
void crash_report_start(void);
