# Whether the host has a default route of a family, with a gateway that answers.
package Gateways;
use strict;
use warnings;
use Host;
use List::Util qw(all any);
use Socket qw(:DEFAULT inet_pton pack_sockaddr_in6 MSG_DONTWAIT);

# What has been seen since the boot: "FAMILY" and "FAMILY INTERFACE" for a route, and "GATEWAY
# INTERFACE" for a reply to a ping.
my %seen = map { $_ => 1 } split /\n/, slurp("$RUN/gateways");
# Both are by family. %pings has the last round's sockets, by "GATEWAY INTERFACE".
my (%pings, %missed_rounds);

sub ping {
    my ($gateway, $interface, $index) = @_;
    my ($icmp, $icmpv6, $so_bindtodevice) = (1, 58, 25);
    # The kernel fills in the checksum only for IPv6.
    my ($family, $protocol, $request, $peer) = $gateway =~ /:/
        ? (AF_INET6, $icmpv6, pack('C x7', 128), pack_sockaddr_in6(0, inet_pton(AF_INET6, $gateway), $index))
        : (AF_INET, $icmp, pack('C x n x4', 8, 0xf7ff), pack_sockaddr_in(0, inet_pton(AF_INET, $gateway)));
    socket(my $socket, $family, SOCK_RAW, $protocol) or return;
    setsockopt $socket, SOL_SOCKET, $so_bindtodevice, $interface;
    connect $socket, $peer or return;
    send $socket, $request, MSG_DONTWAIT;
    return $socket;
}

sub has_echo {
    my ($socket, $gateway) = @_;
    while ($socket && defined recv($socket, my $packet, 128, MSG_DONTWAIT)) {
        # An IPv4 raw socket returns the IP header too, and an IPv6 one does not.
        return 1 if $gateway =~ /:/ ? ord($packet) == 129 : vec($packet, 4 * (ord($packet) & 15), 8) == 0;
    }
    return 0;
}

# Whether the gateway answers ARP or NDP. The kernel is told to ask again each time. Otherwise it
# trusts an entry for a random time of up to 45 s, and the hosts would notice a failure at very
# different moments.
sub is_neighbour {
    my ($gateway, $interface) = @_;
    open(my $ip, '-|', qw(ip neighbour show to), $gateway, 'dev', $interface, qw(nud all)) or die "cannot run ip: $!\n";
    my $entry = join '', <$ip>;
    system qw(ip neighbour change), $gateway, 'dev', $interface, qw(nud probe) if $entry =~ /REACHABLE|STALE|DELAY/;
    return $entry =~ /lladdr|NOARP/ && $entry !~ /FAILED/;
}

sub answers {
    my ($network, $socket, $gateway, $interface) = @_;
    # A host with no address of its own on that subnet gets replies only while it is active.
    my $can_ping = $gateway =~ /:/ || $network->{has_ipv4_subnet}{$interface};
    return $seen{"$gateway $interface"} = 1 if $can_ping && has_echo($socket, $gateway);
    return !($can_ping && $seen{"$gateway $interface"}) && is_neighbour($gateway, $interface);
}

# Ends a round of probes and begins the next. @interfaces have the balancers' addresses. If any of
# them has had a default route, each such interface needs one, and routes elsewhere do not count.
sub probe {
    my ($network, $family, @interfaces) = @_;
    my @routes = @{$network->{routes}{$family}};
    $seen{$_} = 1 for map { ($family, "$family $_->{interface}") } @routes;
    my %is_needed = map { $_ => 1 } grep { $seen{"$family $_"} } @interfaces;
    @routes = grep { $is_needed{$_->{interface}} } @routes if %is_needed;
    # A host that has never had such a route does not need one. That fact is kept on disk, so that a
    # host which boots without its route does not look better than one which has lost it.
    my $has_had = "/var/lib/mooring/gateway-$family";
    eval { put($has_had, '') } if @routes && !-e $has_had;
    my $needs_none = !$seen{$family} && !-e $has_had;

    my ($last, %leads_out) = delete $pings{$family};
    for (@routes) {
        my @hop = @$_{qw(gateway interface)};
        $leads_out{$hop[1]} ||= !defined $hop[0] || answers($network, $last->{"@hop"}, @hop);
        $pings{$family}{"@hop"} = ping(@hop, $network->{index}{$hop[1]} // 0) if defined $hop[0];
    }
    my $is_well = %is_needed ? all { $leads_out{$_} } keys %is_needed : $needs_none || any {$_} values %leads_out;
    $missed_rounds{$family} = $is_well ? 0 : missed_rounds($family) + 1;
    save("$RUN/gateways", join '', map {"$_\n"} sort keys %seen);
}

sub missed_rounds { $missed_rounds{$_[0]} // 0 }

sub had_since_boot { $seen{$_[0]} }

1;
