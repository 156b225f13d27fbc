# Counts, for each sample, the planted variants, those called with the right genotype, and other calls.
FILENAME ~ /planted/ { truth[$0]; planted[$1]++; next }
$6 ~ /1/ { if ($0 in truth) found[$1]++; else wrong[$1]++ }
END { for (sample in planted) printf "%s,%d,%d,%d\n", sample, planted[sample], found[sample], wrong[sample] }
