# The kernel's table of connections and flows, which all balancers share.
package Conntrack;
use strict;
use warnings;
use Host;
use Netfilter;
use Socket qw(inet_pton AF_INET AF_INET6 IPPROTO_UDP);

my $SETTINGS = '/proc/sys/net/netfilter/nf_conntrack';

# Calls $each with every entry's text, and the addresses and ports of its two directions.
sub each_entry {
    my ($options, $each) = @_;
    for my $family (qw(ipv4 ipv6)) {
        open(my $entries, '-|', "conntrack -L -f $family $options 2>/dev/null") or die "cannot run conntrack: $!\n";
        while (my $entry = <$entries>) {
            my @ends = $entry =~ /src=(\S+) dst=(\S+) sport=(\d+) dport=(\d+)/g or next;
            $each->($entry, @ends);
        }
    }
}

# The request IPCTNL_MSG_CT_DELETE for one UDP flow, with the numbers of <linux/netfilter/nfnetlink_conntrack.h>.
sub deletion {
    my ($source, $destination, $source_port, $port) = @_;
    my ($family, $first) = $source =~ /:/ ? (AF_INET6, 3) : (AF_INET, 1);
    return request(0x102, 0, $family, nested(1,
        nested(1, attribute($first, inet_pton($family, $source)), attribute($first + 1, inet_pton($family, $destination))),
        nested(2, attribute(1, pack 'C', IPPROTO_UDP), attribute(2, pack 'n', $source_port), attribute(3, pack 'n', $port))));
}

# Removes UDP flows from conntrack, since a flow stays with its backend until then. Each of @_ is
# "ADDRESS PORT BACKEND PORT". This reads the table once, where `conntrack -D` would read it for
# each.
sub end_flows {
    my %is_ended = map { $_ => 1 } @_ or return;
    my $kernel = Netfilter::open_socket();
    each_entry('-p udp', sub {
        my (undef, @ends) = @_;
        syswrite $kernel, deletion(@ends[0 .. 3]) if $is_ended{"@ends[1, 3, 4, 6]"};
    });
}

# The namespaces that use more than three quarters of the entries that the others leave.
# %$namespaces has the namespace of each balancer's address. Entries that the kernel evicts from a
# full table do not count.
sub namespaces_over_share {
    my ($namespaces) = @_;
    my ($count, $most) = map { slurp("${SETTINGS}_$_") || 0 } qw(count max);
    return if $most == 0 || $count <= $most * 3 / 4;
    my ($all, %used) = (0);
    each_entry('', sub {
        my ($entry, undef, $address) = @_;
        my $namespace = $namespaces->{$address};
        return if !$namespace || $entry !~ /\[ASSURED\]/ || $entry =~ /TIME_WAIT|CLOSE /;
        # HAProxy's own connection to the backend has an entry too.
        my $entries = $entry =~ /^tcp/ ? 2 : 1;
        $_ += $entries for $all, $used{$namespace};
    });
    return grep { $used{$_} > ($most - $all + $used{$_}) * 3 / 4 } keys %used;
}

1;
