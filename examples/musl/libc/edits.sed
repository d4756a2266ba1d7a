# The five places where musl has no hook. The build applies these to copies of three of its files.

# pthread_create.c: Underpin makes a thread's storage, which can fail, and must hear if the thread
# never starts.
/new = __copy_tls(/ {
    s/__copy_tls/underpin_thread_create_in/
    a if (!new && map) __munmap(map, size);
    a if (!new) goto fail;
}
/if (map) __munmap(map, size);/ i underpin_thread_release(new);

# That and timer_create.c: a thread destroys its thread_local objects before the values of its keys.
/^[[:space:]]*__pthread_tsd_run_dtors();/ i underpin_run_thread_destructors();

# fork.c
s/ret = _Fork();/ret = fork_with_loader_held();/
