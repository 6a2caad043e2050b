# The text of the table `netdev mooring`, which passes the packets of direct listeners to nodes.
#
# It runs before conntrack, and sees only what clients send. A packet's mark is its node's number.
# A new flow gets its node from a map of buckets, and is then pinned to that node in a map of flows.
package DirectRules;
use strict;
use warnings;
use Buckets;

# Each map of flows, with its size and its idle timeout. A connection is `open` from its second
# packet to the client's FIN, so a flood of SYNs cannot fill that map. Three hours outlast the
# default TCP keep-alive. `tcp_retried` has the connections whose client has sent its SYN twice.
our %FLOW_MAPS = (
    tcp_opening => [65536,  '10s'],
    tcp_retried => [16384,  '10s'],
    tcp_open    => [262144, '3h'],
    tcp_closing => [65536,  '30s'],
    udp_open    => [262144, '60s'],
    fragments   => [16384,  '5s'],
);
# A node whose kube-proxy lacks the Service routes the packet back. Packets are sent to nodes with a
# TTL below this limit, and those that arrive below it are dropped, which ends the loop.
my $LEAST_TTL = 17;

# An ICMP error quotes the node's reply, so `quoted` has the offsets of the parts of `flow` in that
# quote.
my %FAMILIES = (
    ip => {
        ttl            => 'ip ttl',
        error          => 'icmp type { destination-unreachable, time-exceeded, parameter-problem }',
        quoted         => ['@th,192,32', '@th,240,16', '@th,160,32', '@th,224,16'],
        quoted_service => '@th,136,8 . @th,224,16',
        first_fragment => 'ip frag-off & 0x3fff == 0x2000',
        later_fragment => 'ip frag-off & 0x1fff != 0',
        datagram       => ['ip saddr', 'ip id', 'ip daddr'],
    },
    ip6 => {
        ttl            => 'ip6 hoplimit',
        error          => 'icmpv6 type { destination-unreachable, packet-too-big, time-exceeded, parameter-problem }',
        quoted         => ['@th,256,128', '@th,400,16', '@th,128,128', '@th,384,16'],
        quoted_service => '@th,112,8 . @th,384,16',
        first_fragment => '@nh,48,8 44 @nh,336,16 & 0xfff9 == 1',
        later_fragment => '@nh,48,8 44 @nh,336,16 & 0xfff8 != 0',
        datagram       => ['ip6 saddr', '@nh,352,32', 'ip6 daddr'],
    },
);
my %PROTOCOL_NUMBERS = (tcp => 6, udp => 17);
my $SYN = 'tcp flags & (syn | ack) == syn';

sub flow { ("$_[0] saddr", 'th sport', "$_[0] daddr", 'th dport') }

# nftables 1.0.6 takes no key of more than 16 bytes in a rule that writes to a map. So a key is two
# hashes: one of all these parts, and one of the second alone, which is the client's port or a
# fragment's ID.
sub key { join ' . ', map {"jhash $_ mod 4294967295 seed 1"} join(' . ', @_), $_[1] }

sub chain {
    my ($name, @rules) = @_;
    return join '', "    chain $name {\n", (map {"        $_\n"} @rules), "    }\n";
}

# %$nodes has each known node's interface, by its address.
sub send_chain {
    my ($ip, $nodes) = @_;
    my $family = $FAMILIES{$ip};
    my %by_interface;
    $by_interface{$nodes->{$_}}{Buckets::number($_)} = $_ for sort grep { /:/ xor $ip eq 'ip' } keys %$nodes;
    my @rules = (
        "$family->{ttl} < $LEAST_TTL drop",
        "$family->{first_fragment} update \@fragments { ${\key(@{$family->{datagram}})} : meta mark }",
        "$family->{ttl} set $LEAST_TTL",
    );
    for my $interface (sort keys %by_interface) {
        my $addresses = $by_interface{$interface};
        my $map = join ', ', map {"$_ : $addresses->{$_}"} sort keys %$addresses;
        push @rules, qq(fwd $ip to meta mark map { $map } device "$interface");
    }
    return chain("send_$ip", @rules, 'drop');
}

# `update` only renews an entry, and fails if the map is full. An entry that must change is deleted
# first.
sub flow_chains {
    my ($ip) = @_;
    my ($key, $quoted) = (key(flow($ip)), key(@{$FAMILIES{$ip}{quoted}}));
    my ($pin, $send) = ("{ $key : meta mark }", "goto send_$ip");
    my $is_ending = 'tcp flags & (fin | rst) != 0';
    my @tcp_maps = qw(tcp_open tcp_closing tcp_opening);
    return (
        chain("opening_$ip", "update \@tcp_opening $pin $send", $send),
        chain("closing_$ip", "delete \@tcp_open $pin delete \@tcp_opening $pin update \@tcp_closing $pin", $send),
        chain("open_$ip", "$is_ending goto closing_$ip", "update \@tcp_open $pin $send", $send),
        chain("opened_$ip",
            "$is_ending goto closing_$ip",
            "update \@tcp_open $pin delete \@tcp_opening $pin $send",
            "counter name unpinned goto opening_$ip"),
        chain("forget_tcp_$ip", map {"delete \@$_ $pin"} @tcp_maps),
        chain("find_tcp_$ip",
            "meta mark set $key map \@tcp_open goto open_$ip",
            "meta mark set $key map \@tcp_closing update \@tcp_closing $pin $send",
            "meta mark set $key map \@tcp_opening goto opened_$ip"),
        chain("pin_tcp_$ip", "jump forget_tcp_$ip", "update \@tcp_opening $pin $send", "counter name unpinned $send"),
        chain("pin_udp_$ip", "delete \@udp_open $pin update \@udp_open $pin $send", "counter name unpinned $send"),
        chain("find_quoted_tcp_$ip", map {"meta mark set $quoted map \@$_ $send"} @tcp_maps),
        chain("find_quoted_udp_$ip", "meta mark set $quoted map \@udp_open $send"),
        chain("find_fragment_$ip", "meta mark set ${\key(@{$FAMILIES{$ip}{datagram}})} map \@fragments $send"),
        # For a listener that a proxy has taken over.
        chain("retired_$ip", "$SYN goto forget_tcp_$ip", "goto find_tcp_$ip"),
    );
}

# The statement that picks a node, by a bucket's number.
sub pick {
    my ($listener, $bucket) = @_;
    my @numbers = @{$listener->{chosen}};
    return 'meta mark set ' . (@numbers < 2 ? $numbers[0] // 0 : "$bucket map \@" . Buckets::name(@numbers));
}

# The statement that picks a node for a new flow, by a hash of these parts.
sub choice {
    my ($listener, @parts) = @_;
    my $hashed = join ' . ', $listener->{choice} eq 'hash' ? $parts[0] : @parts;
    return pick($listener, "jhash $hashed mod $Buckets::COUNT seed 3");
}

sub counter { join '_', $_[1], @{$_[0]}{qw(id protocol port)} }

sub chain_name { join '_', @{$_[0]}{qw(protocol id port family)} }

# From its third SYN on, a connection goes to any node, since its own may be dead. After only two,
# that node's answer may still be on its way.
sub syn_rules {
    my ($listener, $new) = @_;
    my $ip = $listener->{family};
    my ($choice, $key) = (choice($listener, flow($ip)), key(flow($ip)));
    my ($retried, $any) = ("update \@tcp_retried { $key : meta mark }", pick($listener, "numgen random mod $Buckets::COUNT"));
    return (
        "meta mark set $key map \@tcp_retried $retried $any goto pin_tcp_$ip",
        "meta mark set $key map \@tcp_opening $retried $choice goto pin_tcp_$ip",
        $new,
    );
}

sub listener_chains {
    my ($listener) = @_;
    my ($ip, $protocol, $ranges) = @$listener{qw(family protocol ranges)};
    my ($name, $choice, $key) = (chain_name($listener), choice($listener, flow($ip)), key(flow($ip)));
    my $new = "$choice counter name ${\counter($listener, 'flows')} goto pin_${protocol}_$ip";
    my $by_quote = choice($listener, @{$FAMILIES{$ip}{quoted}}) . " goto send_$ip";
    my @chains = chain("error_$name", "jump find_quoted_${protocol}_$ip", $listener->{has_sockets} ? () : $by_quote);
    my @rules = $ranges eq 'any' ? () : $ranges eq 'none' ? 'drop' : "$ip saddr != { $ranges } drop";
    push @rules, 'counter name ' . counter($listener, 'bytes');
    if ($protocol eq 'tcp') {
        push @chains, chain("syn_$name", syn_rules($listener, $new));
        push @rules, "$SYN goto syn_$name", "jump find_tcp_$ip", $listener->{has_sockets} ? 'accept' : "$choice goto opening_$ip";
    } else {
        # A UDP client is not told that its node has gone, so its flow is moved to another.
        my $alive = join ', ', map { Buckets::number($_->{address}) } @{$listener->{alive}};
        push @rules, "meta mark set $key map \@udp_open meta mark { $alive } update \@udp_open { $key : meta mark } goto send_$ip" if $alive;
        push @rules, $new;
    }
    return (@chains, chain($name, @rules));
}

# The rules of one interface for one family. A later fragment has no port, and follows its first.
sub dispatch {
    my ($ip, @listeners) = @_;
    my ($family, @packets, @errors) = $FAMILIES{$ip};
    for (grep { $_->{family} eq $ip } @listeners) {
        my $socket = "$_->{address} . $PROTOCOL_NUMBERS{$_->{protocol}} . $_->{port}";
        push @packets, "$socket : goto " . ($_->{is_retired} ? "retired_$ip" : chain_name($_));
        push @errors,  "$socket : goto " . ($_->{is_retired} ? "find_quoted_tcp_$ip" : 'error_' . chain_name($_));
    }
    return if !@packets;
    local $" = ', ';
    return (
        "$family->{later_fragment} goto find_fragment_$ip",
        "$ip daddr . meta l4proto . th dport vmap { @packets }",
        "$family->{error} $ip daddr . $family->{quoted_service} vmap { @errors }",
    );
}

# %$indexes has the index of each interface that exists. The index is in the chain's name, so that
# the rules are loaded again for an interface that was recreated.
sub ingress_chains {
    my ($indexes, @listeners) = @_;
    my (%by_interface, @chains);
    push @{$by_interface{$_->{interface}}}, $_ for grep { $indexes->{$_->{interface}} } @listeners;
    for my $interface (sort keys %by_interface) {
        my $name = "from_$indexes->{$interface}";
        push @chains, map { chain("${name}_$_", dispatch($_, @{$by_interface{$interface}})) } sort keys %FAMILIES;
        push @chains, chain($name,
            qq(type filter hook ingress device "$interface" priority 0; policy accept;),
            "meta pkttype host meta protocol vmap { ip : goto ${name}_ip, ip6 : goto ${name}_ip6 }");
    }
    return @chains;
}

sub chains {
    my ($indexes, $nodes, @listeners) = @_;
    return join '',
        (map { send_chain($_, $nodes), flow_chains($_) } sort keys %FAMILIES),
        (map { listener_chains($_) } grep { !$_->{is_retired} } @listeners),
        ingress_chains($indexes, @listeners);
}

sub bucket_map {
    my @owners = Buckets::fill(@_);
    my $elements = join ', ', map {"$_ : $owners[$_]"} 0 .. $#owners;
    return "typeof numgen inc mod 2 : meta mark; elements = { $elements }";
}

# The maps and counters that the chains use, by "KIND NAME". Each value is a function that returns
# the body.
sub objects {
    my %objects = ('counter unpinned' => sub {''});
    while (my ($name, $limits) = each %FLOW_MAPS) {
        $objects{"map $name"} = sub {"typeof \@nh,0,32 . \@nh,0,32 : meta mark; flags dynamic, timeout; size $limits->[0]; timeout $limits->[1];"};
    }
    for my $listener (grep { !$_->{is_retired} } @_) {
        my @numbers = @{$listener->{chosen}};
        $objects{'counter ' . counter($listener, $_)} = sub {''} for qw(flows bytes);
        $objects{'map ' . Buckets::name(@numbers)} = sub { bucket_map(@numbers) } if @numbers > 1;
    }
    return \%objects;
}

1;
