# Spreads flows over nodes. A flow's hash picks a bucket, and each bucket goes to the node that scores
# highest for it. So all hosts agree, and a node that comes or goes moves only its own share.
package Buckets;
use strict;
use warnings;
use Host;

our $COUNT = 1021;

# A 32-bit hash of a 32-bit number.
sub mix {
    my ($x) = @_;
    $x = (($x ^ $x >> 16) * 0x45d9f3b) & 0xffffffff for 1 .. 2;
    return $x ^ $x >> 16;
}

sub digest {
    my $sum = shift;
    $sum = mix($sum ^ $_) for @_;
    return $sum;
}

# A node's number in the packet rules. It is the same on every host, and never 0.
my %numbers;
sub number { $numbers{$_[0]} //= digest(1, unpack 'N*', address_bytes($_[0])) || 1 }

# The name of the bucket map for the nodes with these numbers. Listeners with the same nodes share
# it.
sub name { sprintf 'buckets_%08x%08x', digest(1, @_), digest(2, @_) }

# The node's number for each bucket.
sub fill {
    my @owners;
    for my $salt (map { mix($_) } 1 .. $COUNT) {
        my ($best, $owner) = (-1);
        for my $number (@_) {
            my $score = mix($number ^ $salt);
            ($best, $owner) = ($score, $number) if $score > $best;
        }
        push @owners, $owner;
    }
    return @owners;
}

1;
