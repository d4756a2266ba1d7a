# Links a libc.so that has no loader in it. `build` runs this in musl's build folder, after musl's
# own Makefile, whose objects and flags it uses. GLUE is this folder, and LD_SO is Underpin's loader.

LEFT_OUT = obj/src/ldso/% $(addprefix obj/src/, \
	env/__reset_tls.lo exit/atexit.lo thread/__tls_get_addr.lo thread/pthread_create.lo process/fork.lo \
	time/timer_create.lo)
OURS = glue.lo pthread_create.lo fork.lo timer_create.lo
SUPPORT = $(GLUE)/../../../rtld/src/libc_support

libc.so: $(filter-out $(LEFT_OUT),$(LOBJS)) $(OURS) $(LD_SO)
	$(CC) $(CFLAGS_ALL) $(LDFLAGS_ALL) -nostdlib -shared -Wl,-soname,libc.so,-z,now -o $@ $^ $(LIBCC)

$(OURS): $(GLUE)/glue.h $(SUPPORT)/underpin_libc.h
$(OURS): CFLAGS_ALL += -fPIC -I$(SUPPORT) -include $(GLUE)/glue.h

glue.lo: $(GLUE)/glue.c
	$(CC) $(CFLAGS_ALL) $(CFLAGS_NOSSP) -c -o $@ $(GLUE)/glue.c

# Makes the object from an edited copy of a source, in which this many lines must name our functions.
define edited
	sed -f $(GLUE)/edits.sed $(srcdir)/src/$(1) >$(@:.lo=.c)
	@test "$$(grep -c 'underpin_\|_loader_' $(@:.lo=.c))" = $(2) || \
		{ echo "edits.sed does not fit this release's $(1)" >&2; exit 1; }
	$(CC) $(CFLAGS_ALL) -c -o $@ $(@:.lo=.c)
endef

pthread_create.lo: $(GLUE)/edits.sed
	$(call edited,thread/pthread_create.c,3)

fork.lo: $(GLUE)/edits.sed
	$(call edited,process/fork.c,1)

timer_create.lo: $(GLUE)/edits.sed
	$(call edited,time/timer_create.c,1)
