#!/usr/bin/perl
# Keeps the packet rules in effect, also while Mooring is away.
#
#   once     loads them, with the backends of UDP and direct listeners that are alive
#   direct   loads only those of the direct listeners
#   always   does so each second, holds each namespace to its share of tracked connections, counts
#            traffic, and keeps a copy of the direct flows
use strict;
use warnings;
use lib '/var/lib/mooring/current';
use Backends;
use Conntrack;
use Direct;
use Flows;
use Host;
use Table;
use Traffic;
use Updates;

my %forwarding = (
    ip  => ['ipv4', '/proc/sys/net/ipv4/ip_forward'],
    ip6 => ['ipv6', '/proc/sys/net/ipv6/conf/all/forwarding'],
);
# Under /proc/sys/net. By default an ended connection holds its source port for 60 s and its entry in
# conntrack for 120 s, and a rate of some hundreds a second runs out of them.
my %kernel_settings = (
    'ipv4/tcp_tw_reuse'                            => 1,
    'netfilter/nf_conntrack_tcp_timeout_time_wait' => 5,
    'netfilter/nf_conntrack_tcp_timeout_close'     => 2,
);
# The kernel's default on a host with 1 GiB is 8,192, and each proxied connection takes two entries.
my $LEAST_CONNTRACK_MAX = 65536;

sub listeners {
    my @listeners;
    for (split /\n/, $_[0]) {
        my %listener;
        (@listener{qw(chain family address port proxy choice)}, my @backends) = split;
        for (@backends) {
            my %backend;
            @backend{qw(address port weight is_cordoned)} = split /,/;
            push @{$listener{backends}}, \%backend;
        }
        push @listeners, \%listener;
    }
    return @listeners;
}

# Each rule takes its backend's share of the flows that the rules before it have left.
sub chain {
    my ($listener, @backends) = @_;
    my ($chain, $family) = @$listener{qw(chain family)};
    my ($total, $taken) = (0, 0);
    $total += $_->{weight} for @backends;
    my $rules = "flush chain inet mooring $chain\n";
    # Each flow holds a source port until it times out, so those past this rate time out sooner.
    $rules .= "add rule inet mooring $chain limit rate over 500/second burst 1000 packets ct timeout set brief_$family\n";
    for (@backends) {
        my $left = $total - $taken;
        $taken += $_->{weight};
        my $test =
              $taken == $total             ? ''
            : $listener->{choice} eq 'hash' ? "jhash $family saddr mod $total seed 0x1 < $taken"
            :                                 "numgen inc mod $left < $_->{weight}";
        my $target = $family eq 'ip6' ? "[$_->{address}]" : $_->{address};
        $rules .= "add rule inet mooring $chain meta l4proto udp $test dnat $family to $target:$_->{port}\n";
    }
    return $rules;
}

# Whether Mooring is responsible for IP forwarding being on, which it records before turning it on.
# The record on disk names the boot, and survives a deletion of $RUN. Format version 1 has only the
# record in $RUN.
sub owns_forwarding {
    my ($family, $is_needed) = @_;
    my ($name, $path) = @{$forwarding{$family}};
    my ($note, $boot) = ("/var/lib/mooring/forwards-$name", slurp('/proc/sys/kernel/random/boot_id'));
    if (!-e "$RUN/forwards-$name" && slurp($note) ne $boot) {
        # A host that was already a router is recorded on disk, since at a boot whatever enables
        # forwarding may start after this.
        my $router = "/var/lib/mooring/routes-$name";
        put($router, '') if slurp($path) =~ /^1/ && !-e $router;
        return 0 if -e $router || !$is_needed;
    }
    save("$RUN/forwards-$name", '');
    # A full disk must not keep the rules from loading.
    eval { save($note, $boot) };
    return 1;
}

sub forward {
    my ($family) = @_;
    my $path = $forwarding{$family}[1];
    return if slurp($path) =~ /^1/;
    if ($family eq 'ip6') {
        # With forwarding on, the host would otherwise stop taking its routes from router
        # advertisements.
        opendir(my $interfaces, '/proc/sys/net/ipv6/conf') or die "IPv6 is off\n";
        my @settings = map {"/proc/sys/net/ipv6/conf/$_/accept_ra"} readdir $interfaces;
        put($_, "2\n") for grep { slurp($_) =~ /^1/ } @settings;
    }
    put($path, "1\n");
}

sub tune_kernel {
    my %wanted = %kernel_settings;
    my $max = 'netfilter/nf_conntrack_max';
    $wanted{$max} = $LEAST_CONNTRACK_MAX if (slurp("/proc/sys/net/$max") || 0) < $LEAST_CONNTRACK_MAX;
    for (keys %wanted) {
        my ($path, $text) = ("/proc/sys/net/$_", "$wanted{$_}\n");
        # A container may not change all of them.
        eval { put($path, $text) } if slurp($path) ne $text;
    }
}

# Writes a line for Mooring's survey, with the address, for each balancer that is to get no new flow.
sub record_over_share {
    my @balancers = map { [split] } split /\n/, slurp(release() . '/namespaces');
    my %is_over_share = map { $_ => 1 } Conntrack::namespaces_over_share({map { @$_[0, 2] } @balancers});
    save("$RUN/over_share", join '', map {"over_share $_->[1] $_->[0]\n"} grep { $is_over_share{$_->[2]} } @balancers);
}

sub over_share_chain {
    my %addresses;
    push @{$addresses{/:/ ? 'ip6' : 'ip'}}, $_ for slurp("$RUN/over_share") =~ /(\S+)$/gm;
    my $rules = "flush chain inet mooring over_share\n";
    for my $family (sort keys %addresses) {
        my $set = join ', ', @{$addresses{$family}};
        $rules .= "add rule inet mooring over_share ct status & confirmed == 0 $family daddr { $set } drop\n";
    }
    return $rules;
}

sub once {
    my $lock = take_lock('watch');
    my $release = release();
    my $rules = slurp("$release/rules.nft") or die "there are no rules in $release\n";
    my @listeners = listeners(slurp("$release/udp"));
    my @direct = Direct::listeners();
    Backends::classify(@listeners, @direct);

    my ($chains, %flows, %families) = over_share_chain();
    for my $listener (@listeners) {
        my @alive = Backends::alive(@{$listener->{backends}});
        $listener->{alive} = \@alive;
        $chains .= chain($listener, Backends::for_new_flows(@alive));
        $flows{"@$listener{qw(address port)} $_->{address} $_->{port}"} = 1 for @alive;
        $families{$listener->{family}} = 1;
    }
    # A host that was no router before forwards nothing but the balancers' UDP.
    $chains .= "flush chain inet mooring others\n";
    for my $family (sort keys %forwarding) {
        next if !owns_forwarding($family, $families{$family});
        $chains .= "add rule inet mooring others meta nfproto $forwarding{$family}[0] drop\n";
    }

    my $generation = Table::generation();
    my $is_lost = !Table::is_intact($generation);
    if ($is_lost || $rules ne slurp("$RUN/rules.nft")) {
        Table::load($generation, $rules, $chains);
    } elsif ($chains ne slurp("$RUN/chains.nft")) {
        Table::load($generation, $chains);
    }
    save("$RUN/rules.nft", $rules);
    save("$RUN/chains.nft", $chains);
    Direct::converge($is_lost, @direct);
    Backends::save_health(@listeners, @direct);
    forward($_) for sort keys %families;
    # The conntrack settings exist only once rules are loaded.
    tune_kernel();

    my @ended = grep { !$flows{$_} } split /\n/, slurp("$RUN/flows");
    # Flows that began while the table was missing lead to the host itself, so they are ended too.
    push @ended, map {"@$_{qw(address port address port)}"} @listeners if $is_lost;
    Conntrack::end_flows(@ended);
    save("$RUN/flows", join '', map {"$_\n"} sort keys %flows);
}

if ($ARGV[0] eq 'once') {
    once();
} elsif ($ARGV[0] eq 'direct') {
    my $lock = take_lock('watch');
    my @direct = Direct::listeners();
    Backends::classify(@direct);
    Direct::converge(0, @direct);
    die "the direct listeners cannot be loaded\n" if -e $Direct::FAILURE;
} elsif ($ARGV[0] eq 'always') {
    for (my $pass = 0;; $pass++) {
        make_folders();
        eval { record_over_share() if $pass % 3 == 0; once(); Table::remember(); 1 } or warn $@;
        eval { Flows::keep_copy(); 1 } or warn $@;
        eval { Traffic::count() if $pass % 4 == 0; 1 } or warn $@;
        Updates::exit_if_replaced();
        sleep 1;
    }
} else {
    die "there is no mode $ARGV[0]\n";
}
