/* UCX skips a device that has no node in /dev/infiniband. These wrappers show it /dev/null in place of ours. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *real_path(const char *path)
{
    return strcmp(path, "/dev/infiniband/fake0") ? path : "/dev/null";
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier,cert-dcl*): libc's */
int access(const char *path, int mode)
{
    return faccessat(AT_FDCWD, real_path(path), mode, 0);
}

/* Programs that were built against glibc before 2.33 call this for stat(). */
int __xstat(int version, const char *path, struct stat *status);
int __xstat(int version, const char *path, struct stat *status)
{
    (void)version;
    return fstatat(AT_FDCWD, real_path(path), status, 0);
}

#if __GLIBC_PREREQ(2, 33)
int stat(const char *path, struct stat *status)
{
    return fstatat(AT_FDCWD, real_path(path), status, 0);
}
#endif
/* NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier,cert-dcl*) */
