/* faults.c has done its work before this starts. */
int main(void)
{
    return 0;
}
