#!/usr/bin/perl
# What a host does for its balancers while Mooring is away. It needs only Debian's perl-base.
#
#   ask COMMAND   prints HAProxy's reply
#   once          loads the packet rules, with the UDP backends that are alive
#   always        does so each second, and tells keepalived when HAProxy hangs
use strict;
use warnings;
use Fcntl ':flock';
use IO::Socket::UNIX;

my $run = '/run/mooring';
my %forwarding = (
    ip  => ['ipv4', '/proc/sys/net/ipv4/ip_forward'],
    ip6 => ['ipv6', '/proc/sys/net/ipv6/conf/all/forwarding'],
);
$ENV{PATH} = '/usr/sbin:/usr/bin:/sbin:/bin';
$SIG{PIPE} = 'IGNORE';

sub slurp {
    open(my $file, '<', $_[0]) or return '';
    local $/;
    return scalar(<$file>) // '';
}

sub put {
    my ($path, $text) = @_;
    open(my $file, '>', $path) or die "cannot write $path: $!\n";
    print $file $text;
    close $file or die "cannot write $path: $!\n";
}

sub save {
    my ($name, $text) = @_;
    return if -e "$run/$name" && slurp("$run/$name") eq $text;
    put("$run/$name.new", $text);
    rename "$run/$name.new", "$run/$name" or die "cannot write $run/$name: $!\n";
}

# Empty if HAProxy is not running, and undefined if it is and does not answer in time.
sub ask {
    my ($command, $seconds) = @_;
    my $reply = eval {
        local $SIG{ALRM} = sub { die "silent\n" };
        alarm $seconds;
        my $socket = IO::Socket::UNIX->new(Peer => "$run/haproxy.sock") or return '';
        print $socket "$command\n";
        local $/;
        scalar(<$socket>) // '';
    };
    alarm 0;
    return $reply;
}

# For each "PROXY,SERVER": up, down, or refused if the machine answers and the checked port is
# closed. One that has not been checked is left out.
sub classes {
    my @proxies = @_;
    my %class;
    for (split /\n/, slurp("$run/udp-health")) {
        my ($proxy, $server, undef, $class) = split /,/;
        $class{"$proxy,$server"} = $class;
    }
    while (my @some = splice @proxies, 0, 50) {
        my %column;
        for (split /\n/, ask(join(';', map {"show stat $_ 4 -1"} @some), 3) // '') {
            my @fields = split /,/;
            @column{@fields} = 0 .. $#fields if /^#/;
            next if /^#/ || !%column || @fields <= $column{last_chk};
            my ($status, $check, $detail) = @fields[@column{qw(status check_status last_chk)}];
            my $key = "$fields[0],$fields[1]";
            if ($status =~ /^UP/) {
                $class{$key} = 'up' if $check =~ /L\d/;
            } elsif ($detail =~ /refused/i) {
                $class{$key} = 'refused';
            } elsif (($class{$key} // '') ne 'refused' || $check !~ /OK/ && ($check !~ /L4CON/ || $detail)) {
                # HAProxy forgets the detail during a check and a reload.
                $class{$key} = 'down';
            }
        }
    }
    return \%class;
}

# Those that pass their check. If none does, nothing may listen on that port, so those that at
# least answer. If none does that either, all of them.
sub alive {
    my @backends = @_;
    my @unchecked = grep { !$_->{class} } @backends;
    for my $class ('up', 'refused') {
        next unless grep { $_->{class} eq $class } @backends;
        return grep { !$_->{class} || $_->{class} eq $class } @backends;
    }
    return @unchecked ? @unchecked : @backends;
}

sub listeners {
    my @listeners;
    for (split /\n/, $_[0]) {
        my %listener;
        (@listener{qw(chain family address port proxy choice)}, my @backends) = split;
        for (@backends) {
            my ($address, $port, $weight) = split /,/;
            push @{$listener{backends}}, {address => $address, port => $port, weight => $weight};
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

sub load {
    open(my $nft, '|-', 'nft', '-f', '-') or die "cannot run nft: $!\n";
    print $nft @_;
    close $nft or die "nft refuses the rules\n";
}

sub forward {
    my ($family) = @_;
    my $path = $forwarding{$family}[1];
    return if slurp($path) =~ /^1/;
    if ($family eq 'ip6') {
        # Or the host would stop taking its routes from router advertisements.
        opendir(my $interfaces, '/proc/sys/net/ipv6/conf') or die "IPv6 is off\n";
        my @settings = map {"/proc/sys/net/ipv6/conf/$_/accept_ra"} readdir $interfaces;
        put($_, "2\n") for grep { slurp($_) =~ /^1/ } @settings;
    }
    put($path, "1\n");
}

# A flow stays with its backend until its entry is removed.
sub end_flows {
    for (@_) {
        my ($family, $address, $port, $backend, $backend_port) = split;
        system "conntrack -D -f $forwarding{$family}[0] -p udp --orig-dst $address --orig-port-dst $port"
            . " --reply-src $backend --reply-port-src $backend_port >/dev/null 2>&1";
    }
}

sub once {
    my ($check_table) = @_;
    open(my $lock, '>>', "$run/watch.lock") or die "cannot lock $run/watch.lock: $!\n";
    flock $lock, LOCK_EX;
    my $release = '/var/lib/mooring/' . (readlink("/var/lib/mooring/current") // "current");
    my $rules = slurp("$release/rules.nft") or die "there are no rules in $release\n";
    my @listeners = listeners(slurp("$release/udp"));
    my %proxies = map { $_->{proxy} => 1 } @listeners;
    my $classes = classes(sort keys %proxies);

    my ($chains, $health, %flows, %families) = ('', '');
    for my $listener (@listeners) {
        my @backends = @{$listener->{backends}};
        $_->{key} = "$listener->{proxy},$_->{address}:$_->{port}" for @backends;
        $_->{class} = $classes->{$_->{key}} // '' for @backends;
        my @alive = alive(@backends);
        $chains .= chain($listener, @alive);
        $_->{up} = $_->{class} ne 'down' for @alive;
        $health .= "$_->{key}," . ($_->{up} ? 'UP' : 'DOWN') . ",$_->{class}\n" for grep { $_->{class} } @backends;
        $flows{"@$listener{qw(family address port)} $_->{address} $_->{port}"} = 1 for @alive;
        $families{$listener->{family}} = 1;
    }
    # A host that was no router before forwards nothing but the balancers' UDP.
    $chains .= "flush chain inet mooring others\n";
    for my $family (sort keys %forwarding) {
        my ($name, $path) = @{$forwarding{$family}};
        # At a boot, whatever makes it a router may start later, so that is kept on its disk.
        my ($is_on, $router) = (scalar(slurp($path) =~ /^1/), "/var/lib/mooring/routes-$name");
        put($router, '') if $is_on && !-e "$run/forwards-$name" && !-e $router;
        save("forwards-$name", '') if $families{$family} && !$is_on && !-e $router;
        $chains .= "add rule inet mooring others meta nfproto $name drop\n" if -e "$run/forwards-$name";
    }

    my $is_lost = $check_table && system('nft list chain inet mooring others >/dev/null 2>&1') != 0;
    if ($is_lost || $rules ne slurp("$run/rules.nft")) {
        load($rules, $chains);
    } elsif ($chains ne slurp("$run/chains.nft")) {
        load($chains);
    }
    save('rules.nft', $rules);
    save('chains.nft', $chains);
    save('udp-health', $health);
    forward($_) for sort keys %families;

    end_flows(grep { !$flows{$_} } split /\n/, slurp("$run/flows"));
    # Flows that began while the table was away lead to the host itself.
    end_flows(map {"@$_{qw(family address port address port)}"} @listeners) if $is_lost;
    save('flows', join '', map {"$_\n"} sort keys %flows);
}

my ($mode, $command) = @ARGV;
if ($mode eq 'ask') {
    print ask($command, 5) // '';
} elsif ($mode eq 'once') {
    once(1);
} else {
    for (my $turn = 0;; $turn++) {
        save('haproxy-silent', defined ask('show info', 3) ? "0\n" : "1\n");
        eval { once($turn % 3 == 0); 1 } or warn $@;
        sleep 1;
    }
}
