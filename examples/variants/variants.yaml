# Where does each sample differ from the genome? Simulate reads, align them, and call the variants.
name: variants
params:
  genome_seed: 1
  chunk_bases: 3000         # each job of the caller takes this much of the genome
  min_base_quality: 20      # the caller ignores bases below this
  min_quality: 30           # the filter drops calls below this
steps:
  index:
    inputs: [simulate.py]
    command: |
      python3 simulate.py genome {{genome_seed}} > genome.fa
      bwa index genome.fa
      samtools faidx genome.fa
    outputs: ["genome.fa*"]
  reads:
    table: samples.csv
    id: "{{sample}}"
    needs: [{step: index, into: ref}]
    inputs: [simulate.py]
    command: python3 simulate.py reads ref/genome.fa {{sample}} {{seed}} {{depth}}
    outputs: [R1.fq, R2.fq, planted.tsv]
  align:
    each: reads
    id: "{{sample}}"
    needs: [{step: index, into: ref}]
    command: |
      bwa mem -R '@RG\tID:{{sample}}\tSM:{{sample}}' ref/genome.fa R1.fq R2.fq | samtools sort -o {{sample}}.bam
      samtools index {{sample}}.bam
    outputs: ["{{sample}}.bam", "{{sample}}.bam.bai"]
  regions:
    needs: [{step: index, into: ref}]
    inputs: [regions.awk]
    command: mkdir chunks; awk -v size={{chunk_bases}} -f regions.awk ref/genome.fa.fai
    outputs: [chunks]
  call:
    each: {step: regions, glob: "chunks/*.bed", as: chunk}
    id: "{{chunk.stem}}"
    needs: [{step: index, into: ref}, {step: align, into: bam, all: true}]
    command: |
      bcftools mpileup --no-version -Ou -f ref/genome.fa -Q {{min_base_quality}} -R {{chunk}} bam/*.bam |
        bcftools call --no-version -mv -o raw.vcf
    outputs: [raw.vcf]
  merge:
    needs: [call]
    command: sed 's|$|/raw.vcf|' "$OUTHAUL_NEEDS_CALL" | xargs bcftools concat --no-version -o raw.vcf
    outputs: [raw.vcf]
  filter:
    needs: [{step: index, into: ref}, {step: merge, into: calls}]
    command: |
      bcftools view --no-version -Ou -i 'QUAL>={{min_quality}}' calls/raw.vcf |
        bcftools norm --no-version -f ref/genome.fa -m -any -o variants.vcf
    outputs: [variants.vcf]
  summary:
    needs: [filter, reads]
    inputs: [summary.awk]
    command: |
      echo sample,planted,found,false > summary.csv
      bcftools query -f '[%SAMPLE\t%CHROM\t%POS\t%REF\t%ALT\t%GT\n]' needs/filter/variants.vcf |
        awk -f summary.awk needs/reads/*/planted.tsv - | sort >> summary.csv
    outputs: [summary.csv]
