# Copies of the direct listeners' flows. The active host keeps one in a file, and Mooring takes that to
# the others, so that a flow keeps its node at a fail-over even if the nodes have changed.
#
# A copy has a line `flows STAMP`, a line `nodes ADDRESS...`, and a line `MAP FLOWS` for each map. Each
# flow there is its key and its node, as 12 bytes in hexadecimal.
package Flows;
use strict;
use warnings;
use Direct;
use Host;
use List::Util qw(uniq);
use Netfilter;
use Network;
use POSIX qw(WNOHANG _exit);
use Table;

our $COPY = "$RUN/flow-copy";
# The first line of the copy that this host has made or loaded last, for Mooring's survey.
my $STAMP = "$RUN/flow-stamp";
# The maps that are copied, each with the seconds that a loaded flow lasts. That is several times
# the time between two copies.
my %MAPS = (tcp_open => 10800, tcp_closing => 300, udp_open => 300);
# From <linux/netfilter/nf_tables.h>. Netlink is used directly, since `nft` takes more than 1 KiB of
# memory for each flow.
my ($ADD_ELEMENTS, $GET_ELEMENTS, $DELETE_ELEMENTS, $CREATE, $NETDEV) = (0xa0c, 0xa0d, 0xa0e, 0x400, 5);
my $FLOWS_PER_REQUEST = 1000;
my $SECONDS_BETWEEN_COPIES = 30;

sub is_active {
    my ($anchor) = slurp(release() . '/fitness') =~ /^anchor (.*)/m or return;
    return Network::snapshot()->{has}{$anchor};
}

sub map_name { attribute(1, "mooring\0") . attribute(2, "$_[0]\0") }

sub read_map {
    my ($map) = @_;
    # An element has its key and then its value, each after two headers.
    my ($key, $value) = map { quotemeta pack 'S4', $_->[1] + 8, $_->[0], $_->[1] + 4, 1 } [1, 8], [2, 4];
    my $flows = '';
    Netfilter::dump_each($GET_ELEMENTS, $NETDEV, map_name($map), sub { $flows .= join '', $_[0] =~ /$key(.{8})$value(.{4})/gs });
    return $flows;
}

# Requests that replace the map's flows.
sub replacement {
    my ($map, $flows) = @_;
    # Flows come and go during a dump, so it can have duplicates, or more flows than the map holds.
    my %nodes = unpack '(a8 a4)*', substr $flows, 0, 12 * $DirectRules::FLOW_MAPS{$map}[0];
    my $timeout = attribute(4, pack 'Q>', 1000 * $MAPS{$map});
    my (@requests, @elements) = request($DELETE_ELEMENTS, 0, $NETDEV, map_name($map));
    my $add = sub { push @requests, request($ADD_ELEMENTS, $CREATE, $NETDEV, map_name($map), nested(3, splice @elements)) };
    while (my ($key, $node) = each %nodes) {
        push @elements, nested(1, nested(1, attribute(1, $key)), nested(2, attribute(1, $node)), $timeout);
        $add->() if @elements == $FLOWS_PER_REQUEST;
    }
    $add->() if @elements;
    return @requests;
}

sub save_copy {
    my $lock = take_lock('flows');
    my $stamp = sprintf "flows %s-%s\n", slurp('/proc/sys/kernel/random/boot_id') =~ s/-.*//sr, now();
    my $text = $stamp . 'nodes ' . slurp($Direct::NODES);
    $text .= "$_ " . unpack('H*', read_map($_)) . "\n" for sort keys %MAPS;
    save($COPY,  $text);
    save($STAMP, $stamp);
}

# Loads a copy, which replaces all flows on this host. The active host ignores it.
sub load_copy {
    my ($text) = @_;
    my ($stamp, $nodes) = $text =~ /\A(flows [\w.-]+\n)nodes ([\da-f.: ]*)\n/ or die "that is no copy of flows\n";
    my $lock = take_lock('watch');
    return if is_active() || !-e $Direct::LOADED;
    save($Direct::NODES, join(' ', uniq split ' ', slurp($Direct::NODES) . $nodes) . "\n");
    for my $map (sort keys %MAPS) {
        my ($flows) = $text =~ /^$map (\w*)$/m or die "the copy lacks $map\n";
        Table::commit(Table::intact_at(), replacement($map, pack 'H*', $flows));
    }
    save($STAMP, $stamp);
}

my ($child, $copied_at, $copied_chains) = (0, 0, '');

# Called in each pass of `watch.pl`. A change of the chains can move buckets, so it triggers a copy
# at once. Listing many flows takes seconds, so a child process does it.
sub keep_copy {
    $child = 0 if $child && waitpid $child, WNOHANG;
    my $chains = slurp($Direct::LOADED);
    if (!$chains || !is_active()) {
        unlink $COPY;
        return;
    }
    return if $child || -e $COPY && $chains eq $copied_chains && now() - $copied_at < $SECONDS_BETWEEN_COPIES;
    ($copied_at, $copied_chains) = (now(), $chains);
    return if $child = fork // die "cannot copy the flows: $!\n";
    eval { save_copy(); 1 } or warn $@;
    _exit(0);
}

1;
