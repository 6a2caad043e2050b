# The host's links, addresses and default routes. They are read again only after a change.
package Network;
use strict;
use warnings;
use Errno;
use Host;
use List::Util qw(first);
use Socket qw(MSG_DONTWAIT SOCK_RAW);

# The protocol number of the routes that Replies.pm has copied.
our $COPY = 77;

my ($changes, $snapshot);

sub subscribe {
    # The netlink groups for links, and for the addresses, routes and rules of both families, from
    # <linux/rtnetlink.h>.
    my ($af_netlink, $netlink_route, $groups) = (16, 0, 0x405d1);
    socket(my $socket, $af_netlink, SOCK_RAW, $netlink_route) or die "cannot watch the network: $!\n";
    bind $socket, pack('S x2 L L', $af_netlink, 0, $groups) or die "cannot watch the network: $!\n";
    return $socket;
}

sub ip {
    my @lines = `ip -oneline $_[0]`;
    die "ip $_[0] fails\n" if $?;
    return @lines;
}

sub table_of { $_[0] =~ / table (\d+) / ? $1 : 0 }

sub is_copy { $_[0] =~ / proto $COPY / && table_of($_[0]) >> 24 == 0x4d }

# The default routes of every table, since a second network often has its own.
sub default_routes {
    my @routes;
    for (grep { /^default / && !is_copy($_) } `ip -oneline $_[0] route show table all default 2>/dev/null`) {
        push @routes, {gateway => $1, interface => $2} while /(?:via (?:inet6 )?(\S+) )?dev (\S+)/g;
    }
    return \@routes;
}

sub bits { unpack 'B*', address_bytes($_[0]) }

sub read_all {
    my %network = (subnets => [], routes => {IPv4 => default_routes('-4'), IPv6 => default_routes('-6')});
    for (ip('link show')) {
        my ($index, $name, $flags) = /^(\d+): ([^:@]+)\S* <(.*?)>/ or next;
        $network{index}{$name} = $index;
        $network{hardware}{$name} = pack 'H*', $1 =~ tr/://dr if m{link/ether (\S+)};
        $network{has_link}{$name} = $flags =~ /LOWER_UP/ && $flags !~ /NO-CARRIER/;
    }
    for (grep { !/ tentative / } ip('address show')) {
        my ($interface, $address, $length) = m{^\d+: (\S+)\s+inet6? ([^/ ]+).*?/(\d+)} or next;
        $network{has}{"$address $interface"} = 1;
        $network{has_ipv4_subnet}{$interface} = 1 if $address !~ /:/ && $length < 32;
        my $bits = bits($address);
        push @{$network{subnets}}, {interface => $interface, width => length $bits, prefix => substr $bits, 0, $length}
            if $length < length $bits && / scope global / && $network{hardware}{$interface};
    }
    return \%network;
}

# The interface whose subnet has this address, or an empty text.
sub interface_towards {
    my ($network, $address) = @_;
    return $network->{towards}{$address} //= do {
        my $bits = bits($address);
        my @longest_first = sort { length $b->{prefix} <=> length $a->{prefix} } @{$network->{subnets}};
        my $subnet = first { $_->{width} == length $bits && index($bits, $_->{prefix}) == 0 } @longest_first;
        $subnet ? $subnet->{interface} : '';
    };
}

# `has` is by "ADDRESS INTERFACE", `routes` by family, `subnets` is a list, and the others are by interface.
sub snapshot {
    $changes //= subscribe();
    my $ignored;
    undef $snapshot while defined recv($changes, $ignored, 1, MSG_DONTWAIT) || $!{ENOBUFS};
    return $snapshot //= read_all();
}

1;
