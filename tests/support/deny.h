/* Make the kernel look older or stricter to the calling thread, and to the threads that it starts, with seccomp. */
#ifndef TESTS_DENY_H
#define TESTS_DENY_H

/* As in a container. */
void deny_userfaultfd(void);

/* Registering for expedited barriers fails. liburcu has registered at load, and goes on using them. */
void deny_membarrier(void);

/* The whole call, for a program that is yet to load: liburcu aborts if only a part is missing then. */
void deny_all_membarriers(void);

/* As before Linux 6.11. */
void deny_procmap_query(void);

/* The in-flight probe always answers that nothing is in flight. */
void deny_probe(void);

/* The library's slabs cannot grow, as when memory has run out. */
void deny_mmap(void);

#endif
