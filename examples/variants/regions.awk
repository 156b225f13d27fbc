# Cuts each sequence of a .fai index into regions of `size` bases, and writes each to a file of its own.
{
    for (start = 0; start < $2; start += size) {
        file = sprintf("chunks/%04d.bed", ++count)
        printf "%s\t%d\t%d\n", $1, start, (start + size < $2 ? start + size : $2) > file
        close(file)
    }
}
