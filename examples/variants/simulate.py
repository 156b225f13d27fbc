"""Makes up a genome, and paired reads of a diploid sample that differs from it in known places.

python3 simulate.py genome SEED > genome.fa
python3 simulate.py reads genome.fa SAMPLE SEED DEPTH      # writes R1.fq, R2.fq and planted.tsv
"""

import random
import sys

CONTIG, LENGTH = "chr1", 20_000
READ, FRAGMENT = 100, 300
BASES = "ACGT"
COMPLEMENT = str.maketrans(BASES, "TGCA")


def write_genome(seed):
    bases = "".join(random.Random(seed).choices(BASES, k=LENGTH))
    print(f">{CONTIG}", *(bases[start : start + 60] for start in range(0, LENGTH, 60)), sep="\n")


def other_base(rng, *bases):
    return rng.choice([base for base in BASES if base not in bases])


def plant(genome, rng):
    """Twelve variants, as (offset, reference, alternative, copies). No indel could be placed further left."""
    for number, start in enumerate(sorted(rng.sample(range(1000, len(genome) - 1000, 150), 12))):
        if number % 6 == 2:  # An insertion.
            reference, alternative = genome[start], genome[start] + other_base(rng, genome[start]) * 2
        elif number % 6 == 5:  # A deletion.
            while genome[start] == genome[start + 3]:
                start += 1
            reference, alternative = genome[start : start + 4], genome[start]
        else:
            reference, alternative = genome[start], other_base(rng, genome[start])
        yield start, reference, alternative, rng.choice([1, 2])


def with_variants(genome, variants):
    for start, reference, alternative, _ in reversed(variants):
        genome = genome[:start] + alternative + genome[start + len(reference) :]
    return genome


def sequence(name, bases, rng):
    """A FASTQ record, in which each base is wrong as often as its quality says."""
    qualities = rng.choices([12, 25, 37], weights=[3, 17, 80], k=len(bases))
    called = (
        other_base(rng, base) if rng.random() < 10 ** (-quality / 10) else base
        for base, quality in zip(bases, qualities)
    )
    return f"@{name}\n{''.join(called)}\n+\n{''.join(chr(33 + quality) for quality in qualities)}\n"


def write_reads(fasta, sample, seed, depth):
    rng = random.Random(seed)
    with open(fasta) as file:
        genome = "".join(line.strip() for line in file if not line.startswith(">"))
    variants = list(plant(genome, rng))
    with open("planted.tsv", "w") as planted:
        for start, reference, alternative, copies in variants:
            genotype = "1/1" if copies == 2 else "0/1"
            print(sample, CONTIG, start + 1, reference, alternative, genotype, sep="\t", file=planted)

    on_both = [variant for variant in variants if variant[3] == 2]
    chromosomes = [with_variants(genome, variants), with_variants(genome, on_both)]
    with open("R1.fq", "w") as first, open("R2.fq", "w") as second:
        for number in range(int(depth) * len(genome) // (2 * READ)):
            chromosome, size = rng.choice(chromosomes), round(rng.gauss(FRAGMENT, 25))
            start = rng.randrange(len(chromosome) - size)
            fragment = chromosome[start : start + size]
            ends = [fragment[:READ], fragment[::-1].translate(COMPLEMENT)[:READ]]
            rng.shuffle(ends)
            first.write(sequence(f"{sample}.{number}", ends[0], rng))
            second.write(sequence(f"{sample}.{number}", ends[1], rng))


if __name__ == "__main__":
    {"genome": write_genome, "reads": write_reads}[sys.argv[1]](*sys.argv[2:])
