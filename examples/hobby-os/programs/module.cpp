// A module for unikernel/, which supplies all that it imports. Each load starts afresh.

extern "C" void report(const char *text, int number);

thread_local int counter = 40;

static struct Lifetime {
    Lifetime() { report("loaded with", counter++); }
    ~Lifetime() { report("unloaded with", counter); }
} lifetime;

extern "C" void run() {
    try {
        throw ++counter;
    } catch (int number) {
        report("the module caught", number);
    }
}
