# examples/variants/variants.yaml as a Snakefile: the same 18 jobs, with the same commands.
import csv

with open("samples.csv") as file:
    SAMPLES = {row["sample"]: row for row in csv.DictReader(file)}
GENOME = multiext("ref/genome.fa", "", ".fai", ".amb", ".ann", ".bwt", ".pac", ".sa")


rule summary:
    input:
        calls="filter/variants.vcf",
        planted=expand("reads/{sample}/planted.tsv", sample=SAMPLES),
        program="summary.awk",
    output: "summary/summary.csv"
    shell:
        r"""
        echo sample,planted,found,false > {output}
        bcftools query -f '[%SAMPLE\t%CHROM\t%POS\t%REF\t%ALT\t%GT\n]' {input.calls} |
          awk -f summary.awk {input.planted} - | sort >> {output}
        """


rule index:
    input: "simulate.py"
    output: GENOME
    shell:
        """
        python3 simulate.py genome 1 > ref/genome.fa
        bwa index ref/genome.fa
        samtools faidx ref/genome.fa
        """


rule reads:
    input: "simulate.py", GENOME
    output: "reads/{sample}/R1.fq", "reads/{sample}/R2.fq", "reads/{sample}/planted.tsv"
    params:
        seed=lambda wildcards: SAMPLES[wildcards.sample]["seed"],
        depth=lambda wildcards: SAMPLES[wildcards.sample]["depth"],
    shell:
        """
        cd reads/{wildcards.sample}
        python3 ../../simulate.py reads ../../ref/genome.fa {wildcards.sample} {params.seed} {params.depth}
        """


rule align:
    input: GENOME, reads=["reads/{sample}/R1.fq", "reads/{sample}/R2.fq"]
    output: bam="bam/{sample}.bam", bai="bam/{sample}.bam.bai"
    shell:
        r"""
        bwa mem -R '@RG\tID:{wildcards.sample}\tSM:{wildcards.sample}' ref/genome.fa {input.reads} |
          samtools sort -o {output.bam}
        samtools index {output.bam}
        """


checkpoint regions:
    input: "regions.awk", GENOME
    output: directory("chunks")
    shell: "mkdir chunks; awk -v size=3000 -f regions.awk ref/genome.fa.fai"


rule call:
    input:
        GENOME,
        expand("bam/{sample}.bam.bai", sample=SAMPLES),
        bams=expand("bam/{sample}.bam", sample=SAMPLES),
        chunk="chunks/{chunk}.bed",
    output: "call/{chunk}.vcf"
    shell:
        """
        bcftools mpileup --no-version -Ou -f ref/genome.fa -Q 20 -R {input.chunk} {input.bams} |
          bcftools call --no-version -mv -o {output}
        """


def calls_of_chunks(wildcards):
    chunks = glob_wildcards(checkpoints.regions.get().output[0] + "/{chunk}.bed").chunk
    return expand("call/{chunk}.vcf", chunk=sorted(chunks))


rule merge:
    input: calls_of_chunks
    output: "merge/raw.vcf"
    shell: "bcftools concat --no-version -o {output} {input}"


rule filter:
    input: GENOME, calls="merge/raw.vcf"
    output: "filter/variants.vcf"
    shell:
        """
        bcftools view --no-version -Ou -i 'QUAL>=30' {input.calls} |
          bcftools norm --no-version -f ref/genome.fa -m -any -o {output}
        """
