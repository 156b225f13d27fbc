#!/bin/bash
# The same study without Outhaul. Run it in an empty folder: plain.sh [MIN_BASE_QUALITY]
set -euo pipefail
study=$(cd "$(dirname "$0")" && pwd)

mkdir ref bam
python3 "$study/simulate.py" genome 1 > ref/genome.fa
bwa index ref/genome.fa
samtools faidx ref/genome.fa

tail -n +2 "$study/samples.csv" | while IFS=, read -r sample seed depth; do
    python3 "$study/simulate.py" reads ref/genome.fa "$sample" "$seed" "$depth"
    bwa mem -R "@RG\tID:$sample\tSM:$sample" ref/genome.fa R1.fq R2.fq | samtools sort -o "bam/$sample.bam"
    samtools index "bam/$sample.bam"
done

bcftools mpileup --no-version -Ou -f ref/genome.fa -Q "${1:-20}" bam/*.bam |
    bcftools call --no-version -mv -o raw.vcf
bcftools view --no-version -Ou -i 'QUAL>=30' raw.vcf |
    bcftools norm --no-version -f ref/genome.fa -m -any -o variants.vcf
