#pragma once

/* Says on stderr, once, if the process has loaded a libibverbs that is not roced's. It also runs at exit. */
__attribute__((visibility("hidden"))) void report_other_library(void);
