# Announces the balancers' addresses by ARP and NDP, at a steady pace.
#
# keepalived does so too when it takes over. But if version 2.2 is reloaded during paced
# announcements, it sends no more of them until it is restarted.
package Announcements;
use strict;
use warnings;
use Host;
use Socket qw(:DEFAULT inet_pton pack_sockaddr_in6 IPPROTO_IPV6 IPV6_MULTICAST_HOPS MSG_DONTWAIT);

my ($REPEAT_SECONDS, $REFRESH_SECONDS) = (2, 30);

my (@queue, %is_announced, $network, $arp, $icmpv6);
my $next_pass = 0;

# Announces every address again, since another host may have announced them meanwhile.
sub begin_again {
    %is_announced = ();
    $next_pass = now() + $REPEAT_SECONDS;
}

# Queues the announcements that are due. Each of @floating is "ADDRESS INTERFACE".
sub plan {
    ($network, my @floating) = @_;
    ($next_pass, %is_announced) = (now() + $REFRESH_SECONDS) if now() >= $next_pass;
    @queue = grep { !$is_announced{$_} && $network->{has}{$_} && $network->{hardware}{(split)[1]} } @floating;
}

sub send_arp {
    my ($address, $hardware, $index) = @_;
    my ($af_packet, $everybody) = (17, "\xff" x 6);
    $arp or socket($arp, $af_packet, SOCK_DGRAM, 0) or return undef $arp;
    my $request = pack 'n n C C n a6 a4 a6 a4', 1, 0x800, 6, 4, 1, $hardware, $address, $everybody, $address;
    send $arp, $request, MSG_DONTWAIT, pack('S n i x3 C a8', $af_packet, 0x806, $index, 6, $everybody);
}

sub send_neighbour_advertisement {
    my ($address, $hardware, $index) = @_;
    my ($protocol, $overrides) = (58, 0x20);
    $icmpv6 or socket($icmpv6, AF_INET6, SOCK_RAW, $protocol) or return undef $icmpv6;
    setsockopt $icmpv6, IPPROTO_IPV6, IPV6_MULTICAST_HOPS, 255;
    my $advertisement = pack 'C x3 C x3 a16 C C a6', 136, $overrides, $address, 2, 1, $hardware;
    send $icmpv6, $advertisement, MSG_DONTWAIT, pack_sockaddr_in6(0, inet_pton(AF_INET6, 'ff02::1'), $index);
}

# Sends one announcement, or returns false if none is due. keepalived begins with the first address,
# so this begins with the last.
sub send_one {
    my $floating = pop @queue // return 0;
    my ($address, $interface) = split ' ', $floating;
    my @link = map { $network->{$_}{$interface} } qw(hardware index);
    $address =~ /:/ ? send_neighbour_advertisement(inet_pton(AF_INET6, $address), @link) : send_arp(inet_pton(AF_INET, $address), @link);
    return $is_announced{$floating} = 1;
}

1;
