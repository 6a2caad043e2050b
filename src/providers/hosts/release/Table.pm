# Loads Mooring's tables, and tells whether another program has changed them since.
package Table;
use strict;
use warnings;
use Host;
use Netfilter;
use Socket qw(MSG_DONTWAIT);

# This file has the last nftables generation at which the tables were correct.
my $INTACT_AT = "$RUN/generation";
# The tables as nft last listed them, and the generation of that listing.
my ($listing, $listed_at) = ('', 0);

# The generation: the kernel's count of changes to any table. This is the request NFT_MSG_GETGEN of
# <linux/netfilter/nf_tables.h>.
sub generation {
    my $kernel = Netfilter::open_socket();
    syswrite $kernel, request(0xa10, 0, 0);
    recv $kernel, my $reply, 256, MSG_DONTWAIT;
    my ($type, $generation) = length($reply // '') >= 28 ? unpack('x4 S x18 N', $reply) : (0);
    return $type == 0xa0f ? $generation : die "the kernel has no nftables\n";
}

sub intact_at { slurp($INTACT_AT) || 0 }

# Lists `netdev mooring` without its flows. Any narrower request makes nft fetch them all first.
sub list_direct { `nft --terse @_ list ruleset netdev 2>/dev/null` =~ /^(table netdev mooring \{.*?^\})/ms ? $1 : '' }

# Lists Mooring's tables without their counters, which traffic changes.
sub list {
    my @parts = ('table inet mooring', 'table arp mooring', 'chain inet mooring_udp forward');
    return join '', (map {`nft --stateless list $_ 2>/dev/null`} @parts), list_direct('--stateless');
}

# Saves a listing to compare with, so that a change to another program's table causes no reload.
sub remember {
    my $generation = intact_at();
    return if $generation == $listed_at;
    my $text = list();
    ($listing, $listed_at) = ($text, $generation) if $text && generation() == $generation;
}

# $generation is the one that the caller has just read.
sub is_intact {
    my ($generation) = @_;
    return 1 if $generation == intact_at();
    return 0 if !$listed_at || $listed_at != intact_at() || list() ne $listing;
    save($INTACT_AT, $listed_at = $generation);
    return 1;
}

# Loads rules, and records the generation that should result. Any other change since $generation
# leaves the kernel's count higher, and so is noticed.
sub load {
    my ($generation, @rules) = @_;
    open(my $nft, '|-', 'nft', '-f', '-') or die "cannot run nft: $!\n";
    print $nft @rules;
    close $nft or die "nft refuses the rules\n";
    save($INTACT_AT, $generation + 1);
}

# Like `load`, for netlink requests. The kernel does not count a batch that changes nothing.
sub commit {
    my ($generation, @requests) = @_;
    my $before = generation();
    Netfilter::commit(@requests);
    save($INTACT_AT, $generation + 1) if generation() != $before;
}

1;
