# Asks the network who has these addresses. Each argument is INTERFACE=ADDRESS.
#
# It prints "own HARDWARE" for each interface, and for each address that it could ask about:
# "silence ADDRESS", "reply ADDRESS HARDWARE" or "remembered ADDRESS HARDWARE".
use strict;
use warnings;
use Socket qw(:DEFAULT inet_pton pack_sockaddr_in6 IPPROTO_IPV6 IPV6_MULTICAST_HOPS MSG_DONTWAIT);

my ($ATTEMPTS, $WAIT_SECONDS, $MEMORY_SECONDS) = (3, 0.1, 3600);
my ($AF_PACKET, $ARP, $ICMPV6, $EVERYBODY) = (17, 0x806, 58, "\xff" x 6);
$ENV{PATH} = '/usr/sbin:/usr/bin:/sbin:/bin';

my %links;
for (`ip -oneline link show`) {
    my ($index, $name, $flags) = /^(\d+): ([^:@]+)\S* <(.*?)>/ or next;
    my ($hardware) = m{link/ether (\S+)};
    print "own $hardware\n" if $hardware;
    $links{$name} = {index => $index, hardware => $hardware && pack('H*', $hardware =~ tr/://dr)} if $flags =~ /LOWER_UP/;
}

# The addresses to probe, by "INDEX PACKED-ADDRESS".
my %targets;
for (@ARGV) {
    my ($interface, $address) = split /=/;
    my $link = $links{$interface} or next;
    my $packed = inet_pton($address =~ /:/ ? AF_INET6 : AF_INET, $address);
    $targets{"$link->{index} $packed"} = {%$link, address => $address, packed => $packed};
}

socket(my $arp, $AF_PACKET, SOCK_DGRAM, unpack('S', pack 'n', $ARP)) or die "cannot ask by ARP: $!\n";
my @sockets = ($arp);
if (socket(my $socket, AF_INET6, SOCK_RAW, $ICMPV6)) {
    setsockopt $socket, IPPROTO_IPV6, IPV6_MULTICAST_HOPS, 255;
    push @sockets, $socket;
}
my $icmpv6 = $sockets[1];

sub ask {
    my ($index, $hardware, $packed) = @{$_[0]}{qw(index hardware packed)};
    # A link with no hardware addresses cannot be probed.
    return 1 if !$hardware;
    if (length $packed == 4) {
        # With no sender address, as in RFC 5227, the request changes nobody's ARP cache.
        my $request = pack 'n n C C n a6 x4 x6 a4', 1, 0x800, 6, 4, 1, $hardware, $packed;
        return send $arp, $request, MSG_DONTWAIT, pack('S n i x3 C a8', $AF_PACKET, $ARP, $index, 6, $EVERYBODY);
    }
    my $group = substr(inet_pton(AF_INET6, 'ff02::1:ff00:0'), 0, 13) . substr $packed, 13;
    my $solicitation = pack 'C x7 a16 C C a6', 135, $packed, 1, 1, $hardware;
    return $icmpv6 && send $icmpv6, $solicitation, MSG_DONTWAIT, pack_sockaddr_in6(0, $group, $index);
}

sub note_reply {
    my ($target, $hardware) = @_;
    $target->{replies}{length $hardware == 6 ? join ':', unpack '(H2)6', $hardware : 'unknown'} = 1;
}

# An advertisement may come from a global address, which does not identify the interface.
my %by_address = map { $_->{packed} => $_ } values %targets;

sub receive {
    while (my $from = recv $arp, my $packet, 64, MSG_DONTWAIT) {
        next if length $packet < 28;
        my ($hardware, $sender) = unpack 'x8 a6 a4', $packet;
        note_reply($targets{unpack('x4 i', $from) . " $sender"} // next, $hardware);
    }
    while ($icmpv6 && recv $icmpv6, my $packet, 64, MSG_DONTWAIT) {
        next if length $packet < 24 || ord $packet != 136;
        my ($address, $option) = unpack 'x8 a16 a8', $packet;
        note_reply($by_address{$address} // next, $option =~ /^\x02\x01(.{6})/s ? $1 : '');
    }
}

sub unanswered {
    return grep { !$_->{replies} } values %targets;
}

my $readable = '';
vec($readable, fileno $_, 1) = 1 for @sockets;
for (1 .. $ATTEMPTS) {
    for my $target (unanswered()) {
        $target->{was_asked} = 1 if ask($target);
        receive();
    }
    my $left = $WAIT_SECONDS;
    while ($left > 0 && unanswered()) {
        (undef, $left) = select my $ready = $readable, undef, undef, $left;
        receive();
    }
}

for (`ip -oneline -statistics neighbour show`) {
    my ($address, $interface, $hardware, $confirmed, $updated) = m{^(\S+) dev (\S+) lladdr (\S+) .*?used \d+/(\d+)/(\d+)} or next;
    my $packed = inet_pton($address =~ /:/ ? AF_INET6 : AF_INET, $address);
    my $target = $targets{($links{$interface} // next)->{index} . " $packed"} // next;
    print "remembered $address $hardware\n" if $target->{was_asked} && ($confirmed < $MEMORY_SECONDS || $updated < $MEMORY_SECONDS);
}
for my $target (grep { $_->{was_asked} || $_->{replies} } values %targets) {
    print "silence $target->{address}\n";
    print "reply $target->{address} $_\n" for keys %{$target->{replies}};
}
