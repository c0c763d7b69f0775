/* Linked into the tests' MPI programs. Open MPI leaks from components that it has unloaded by the
 * end, so no suppression can name them. */

/* The runtime chooses the name. NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl*) */
int __lsan_is_turned_off(void)
{
    return 1;
}
