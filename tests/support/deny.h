/* Make the kernel look older or stricter to the calling thread, and to the threads that it starts, with seccomp. */
#ifndef TESTS_DENY_H
#define TESTS_DENY_H

/* As in a container. */
void deny_userfaultfd(void);

/* Registering for expedited barriers fails. liburcu has registered at load, and goes on using them. */
void deny_membarrier(void);

/* Every membarrier call fails. Use this before an exec: liburcu aborts at load if only the registration fails. */
void deny_all_membarriers(void);

/* As before Linux 6.11. */
void deny_procmap_query(void);

/* The kernel monitor's probe always answers that no event is pending. */
void deny_probe(void);

/* The library's slabs cannot grow, as when memory has run out. */
void deny_mmap(void);

#endif
